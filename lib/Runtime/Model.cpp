#include "Model.h"

#include "Distributed/Replicas.h"
#include "Failure.h"
#include "HostMemory.h"

namespace tcc::runtime {

Model::Model(const abi::Program &tables, const std::shared_ptr<Device> &device,
             const std::shared_ptr<Group> &group, const tcc_options &options, const Model *donor)
    : program(tables), deviceHandle{device}, groupHandle{group},
      trustsWeights((options.flags & TCC_UNCHANGED_WEIGHTS) != 0),
      executor(device, group, program, options.threads), portUse(program),
      heldState(device, group, program, portUse, options.flags,
                donor ? &donor->heldState : nullptr),
      hostBlock(device, hostBlockBytes(program), "offloaded temporaries", Side::Host),
      callDispatcher(executor, options.flags, group ? group->rank() : 0),
      sizes(program, group ? group->rank() : 0, group ? group->size() : 1),
      portAddresses(program.ports.count), revisions(program.ports.count) {
  for (int64_t index = 0; index < program.entries.count; ++index) {
    entries.push_back(makeEntryPoint(index));
    if (!(options.flags & TCC_EXTERNAL_WORKSPACE) &&
        !hasSymbols(program, scopeOf(entries.back().record)))
      reserveWorkspace(nullptr, index);
  }
}

Model::~Model() {
  const Device &device = *deviceHandle.shared;
  device.cleanUp([&] { device.drain(); });
}

Model::EntryPoint Model::makeEntryPoint(int64_t index) const {
  EntryPoint entry{entryOf(program, index)};
  abi::Owner scope = scopeOf(entry.record);
  for (const State::Tensor &tensor : heldState.values())
    if (portUse.has(scope, tensor.portIndex))
      entry.values.push_back(&tensor);
  for (const State::Tensor &tensor : heldState.gradients())
    if (entry.record.kind == TCC_ENTRY_BACKWARD && portUse.has(scope, tensor.portIndex))
      entry.gradients.push_back(&tensor);
  return entry;
}

const abi::Entry &Model::recordOf(int64_t entry) const {
  require(entry >= 0 && entry < program.entries.count, "the model has no entry point ", entry);
  return entries[entry].record;
}

void Model::bindWorkspace(Address address, size_t bytes) {
  require(address != 0 || bytes == 0, "the workspace is null");
  require(address % abi::workspaceAlignment == 0, "the workspace is not aligned to ",
          abi::workspaceAlignment, " bytes");
  ownedWorkspace.reset();
  workspace = address;
  workspaceBytes = bytes;
}

void Model::reserveWorkspace(const int64_t *symbols) {
  sizes.bind(symbols);
  growWorkspace(sizes.largestMemory().workspace_bytes);
}

void Model::reserveWorkspace(const int64_t *symbols, int64_t entry) {
  const abi::Entry &record = recordOf(entry);
  sizes.bind(symbols, scopeOf(record));
  growWorkspace(sizes(record.memory.workspaceBytes));
}

void Model::growWorkspace(size_t bytes) {
  if (bytes <= workspaceBytes)
    return;
  bindWorkspace(0, 0); // The old one goes first, since both may not fit.
  workspace = ownedWorkspace.emplace(deviceHandle.shared, bytes, "the workspace").address();
  workspaceBytes = bytes;
}

void Model::call(int64_t entry, void *const *arguments, const int64_t *symbols, Address saved,
                 tcc_stream stream) {
  const abi::Entry &record = recordOf(entry);
  sizes.bind(symbols, scopeOf(record));
  if (group())
    prepareRanks(stream);
  collectRegions(entries[entry], arguments, saved);
  rejectOverlap();
  callDispatcher.call(
      entry, {.sizes = sizes,
              .ports = portAddresses,
              .saved = saved,
              .workspace = workspace,
              .cache = executor.cache(),
              .revisions = revisions,
              .scratch = workspace + sizes(record.memory.libraryWorkspaceOffset),
              .scratchBytes = static_cast<size_t>(sizes(record.memory.libraryWorkspaceBytes)),
              .stream = stream,
              .host = hostBlock.address()});
}

void Model::prepareRanks(tcc_stream stream) {
  groupHandle.shared->requireAlive();
  const Device &device = *deviceHandle.shared;
  Device::Scope scope(device);
  require(!device.isCapturing(stream),
          "a model that uses ranks cannot be captured in a CUDA graph, because nothing could watch "
          "its collectives there; make the call outside the capture");
  if (isReplicated(program) && !isBroadcast)
    broadcastState();
  heldState.unsentShards.clear();
}

void Model::broadcastState() {
  require(isReplicated(program), "the model was not compiled with --data-parallel");
  runtime::broadcastState(heldState, program);
  isBroadcast = true;
}

void Model::check(tcc_stream stream) {
  if (group()) { // After a lost rank, the kernels' own complaints are about garbage.
    deviceHandle.shared->synchronize(stream);
    groupHandle.shared->requireAlive();
  }
  executor.check(stream);
}

void Model::collectRegions(const EntryPoint &entry, void *const *arguments, Address saved) {
  regions.clear();
  std::ranges::fill(portAddresses, 0); // Another entry's arguments are no part of a graph's key.
  for (const State::Tensor *tensor : entry.values) {
    use({tensor->address(), tensor->bytes, (tensor->port.flags & TCC_PORT_UPDATED) != 0,
         tensor->portIndex});
    if (!tensor->needsValue)
      continue;
    tensor->requireValue();
    State::Memory &memory = *tensor->memory;
    // A model that shares this state may have packed it.
    if (tensor->port.flags & TCC_PORT_UPDATED)
      ++memory.revision;
    revisions[tensor->portIndex] = {memory.revision, memory.isExposed && !trustsWeights};
  }
  for (const State::Tensor *tensor : entry.gradients)
    use({tensor->address(), tensor->bytes, true, tensor->portIndex});

  const abi::Entry &record = entry.record;
  require(arguments != nullptr || record.arguments.count == 0, "the list of arguments is null");
  for (int64_t i = 0; i < record.arguments.count; ++i) {
    abi::Argument argument = record.arguments[i];
    use({toAddress(arguments[i]), sizes.bytesOf(program.ports[argument.port]),
         argument.written != 0, argument.port});
  }

  size_t savedBytes = sizes(record.memory.savedBytes), needed = sizes(record.memory.workspaceBytes);
  use({saved, savedBytes, record.kind != TCC_ENTRY_BACKWARD, abi::none, "the saved block"});
  if (needed > workspaceBytes)
    failWith(TCC_NOT_READY, "the call needs ", needed, " bytes of workspace, but the model has ",
             workspaceBytes, "; call tcc_model_reserve or tcc_model_bind_workspace first");
  use({workspace, needed, true, abi::none, "the workspace"});
}

void Model::use(const Region &region) {
  if (region.port != abi::none)
    portAddresses[region.port] = region.start;
  if (region.bytes == 0)
    return;
  if (region.start == 0)
    fail(describeRegion(region), " is null, but takes ", region.bytes, " bytes");
  if (region.start % abi::tensorAlignment != 0)
    fail(describeRegion(region), " is not aligned to ", abi::tensorAlignment, " bytes");
  regions.push_back(region);
}

/// In address order, a region can only meet an earlier one if it meets the one that reaches
/// furthest, among all of them if it is written, and among the written ones if it is not.
void Model::rejectOverlap() {
  std::ranges::sort(regions, {}, &Region::start);
  auto endOf = [](const Region *region) { return region ? region->start + region->bytes : 0; };
  const Region *furthest = nullptr, *furthestWritten = nullptr;
  for (const Region &region : regions) {
    const Region *rival = region.written ? furthest : furthestWritten;
    if (rival && endOf(rival) > region.start)
      fail(describeRegion(*rival), " overlaps ", describeRegion(region),
           ", and the model writes to ", rival->written && region.written ? "both" : "one of them");
    if (endOf(&region) > endOf(furthest))
      furthest = &region;
    if (region.written)
      furthestWritten = &region;
  }
}

std::string Model::describeRegion(const Region &region) const {
  return region.name ? region.name : describe(program.ports[region.port]);
}

} // namespace tcc::runtime
