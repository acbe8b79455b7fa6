#include "Executor.h"

#include "CustomOps.h"
#include "Failure.h"

namespace tcc::runtime {
namespace {

/// A launch id is the step's number, counting from 1 through all entries.
uint32_t firstLaunchId(const abi::Program &program, int64_t entry) {
  int64_t id = 1;
  for (int64_t earlier = 0; earlier < entry; ++earlier)
    id += program.entries[earlier].steps.count;
  return id;
}

std::string locate(const abi::Step &step) {
  return step.source && *step.source ? concatenate(step.source, ": ") : "";
}

} // namespace

CUdeviceptr Frame::addressOf(const abi::Buffer &buffer) const {
  switch (buffer.space) {
  case abi::Space::Port:
    return ports[buffer.port] + sizes(buffer.offset);
  case abi::Space::Saved:
    return saved + sizes(buffer.offset);
  case abi::Space::Workspace:
    return workspace + sizes(buffer.offset);
  case abi::Space::Null:
    break;
  }
  return 0;
}

Executor::Executor(const std::shared_ptr<Device> &device, const std::shared_ptr<Group> &group,
                   const abi::Program &program)
    : owner(device), device(*device), program(program), kernels(*device, program),
      control(device, sizeof(abi::ControlBlock), "the model's error flag") {
  resetControl(nullptr);
  if (program.matmuls.count > 0) {
    Device::Scope scope(*device);
    blas.emplace(*device, shortcuts);
  }
  if (program.version >= 3 && program.convolutions.count > 0) {
    Device::Scope scope(*device);
    dnn = std::make_unique<Dnn>(*device, shortcuts);
  }
  if (group) {
    require(group->device()->isSameAs(*device), "the model and its group are on different devices");
    collectives = std::make_unique<Collectives>(group, program);
  }
}

void Executor::resetControl(CUstream stream) const {
  abi::ControlBlock zeros{};
  device.upload(control.address(), &zeros, sizeof zeros, stream);
}

void Executor::run(int64_t entry, int64_t index, const Frame &frame) {
  uint32_t launchId = firstLaunchId(program, entry) + index;
  abi::Step step = program.entries[entry].steps[index];
  try {
    switch (step.kind) {
    case abi::StepKind::Launch:
      return launch(program.launches[step.index], launchId, frame);
    case abi::StepKind::Matmul:
      return multiply(step.index, launchId, frame);
    case abi::StepKind::Custom:
      return callCustomOp(program.customCalls[step.index], owner, frame);
    case abi::StepKind::Jump:
      return;
    case abi::StepKind::Copy:
      return copy(program.copies[step.index], frame);
    case abi::StepKind::Convolution:
      return dnn->convolve(program.convolutions[step.index], program, frame);
    case abi::StepKind::Collective:
      return collectives->start(step.index, frame);
    case abi::StepKind::Wait:
      return collectives->wait(step.index, frame);
    }
  } catch (const Failure &failure) {
    failWith(failure.status, locate(step), failure.what());
  }
}

int64_t Executor::stepAfter(int64_t entry, int64_t index, const Frame &frame) const {
  abi::Step step = program.entries[entry].steps[index];
  if (step.kind != abi::StepKind::Jump)
    return index + 1;
  abi::Jump jump = program.jumps[step.index];
  uint8_t holds = 0;
  if (jump.condition.space != abi::Space::Null)
    device.download(&holds, frame.addressOf(jump.condition), sizeof holds, frame.stream);
  return holds ? index + 1 : jump.target;
}

void Executor::requireNoLoop(int64_t entry) const {
  for (abi::Step step : program.entries[entry].steps)
    require(step.kind != abi::StepKind::Jump, locate(step),
            "a while_loop reads its condition on the host, so the call cannot be captured in a "
            "CUDA graph; make it outside the capture");
}

static abi::Launch chooseVariant(const abi::Program &program, abi::Launch launch,
                                 const Sizes &sizes) {
  for (abi::Variant variant : program.kernels[launch.kernel].variants) {
    bool holds = true;
    for (abi::Size condition : variant.conditions)
      holds &= sizes(condition) >= 0;
    if (holds)
      return {variant.kernel, variant.grid, launch.block, launch.buffers, variant.sizes};
  }
  return launch;
}

void Executor::launch(const abi::Launch &general, uint32_t launchId, const Frame &frame) {
  abi::Launch launch = shortcuts.allow(Shortcut::KernelVariants)
                           ? chooseVariant(program, general, frame.sizes)
                           : general;
  int64_t grid = frame.sizes(launch.grid);
  if (grid == 0)
    return;
  arguments.clear();
  extents.clear();
  for (abi::Buffer buffer : launch.buffers) {
    arguments.push_back(frame.addressOf(buffer));
    extents.push_back(frame.sizes(buffer.bytes));
  }
  if (program.kernels[launch.kernel].usesControl) {
    arguments.push_back(control.address());
    extents.push_back(sizeof(abi::ControlBlock));
    arguments.push_back(launchId);
  }
  for (abi::Size size : launch.sizes)
    arguments.push_back(frame.sizes(size));
  kernels.launch(launch.kernel, grid, frame.sizes(launch.block), arguments, extents, frame.stream);
}

void Executor::copy(const abi::Copy &copy, const Frame &frame) const {
  const Driver &cuda = device.driver();
  if (size_t bytes = frame.sizes(copy.to.bytes))
    cuda.check(cuda.cuMemcpyDtoDAsync(frame.addressOf(copy.to), frame.addressOf(copy.from), bytes,
                                      frame.stream),
               "copy a tensor");
}

void Executor::check(CUstream stream) {
  abi::ControlBlock block{};
  device.download(&block, control.address(), sizeof block, stream);
  if (block.failedLaunch == 0)
    return;
  resetControl(stream);
  int64_t index = block.failedLaunch - 1;
  for (abi::Entry entry : program.entries) {
    if (index < entry.steps.count && entry.steps[index].asserts)
      failWith(TCC_INDEX_OUT_OF_RANGE, locate(entry.steps[index]), "an assertion failed in ",
               entry.name, ", or an index is out of range; check the values that reach this line");
    if (index < entry.steps.count)
      failWith(TCC_INDEX_OUT_OF_RANGE, locate(entry.steps[index]), "an index is out of range in ",
               entry.name, "; check the token ids, labels and other indices that reach this line");
    index -= entry.steps.count;
  }
  failWith(TCC_DEVICE_ERROR, "the model's error flag was overwritten");
}

} // namespace tcc::runtime
