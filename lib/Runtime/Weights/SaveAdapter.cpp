#include "SaveAdapter.h"

#include "AdapterConfig.h"
#include "Distributed/Replicas.h"
#include "Failure.h"
#include "tcc/Formats/Safetensors.h"

#include <set>

namespace fs = std::filesystem;

namespace tcc::runtime {
namespace {

void requireAllTrainingIn(const std::vector<const State::Tensor *> &adapter, const State &state) {
  std::set<int64_t> trained;
  for (const State::Tensor &gradient : state.gradients())
    trained.insert(gradient.port.primal);
  for (const State::Tensor &tensor : state.values())
    if (tensor.port.role == TCC_ROLE_PARAMETER && (tensor.port.flags & TCC_PORT_UPDATED))
      trained.insert(tensor.portIndex);
  for (const State::Tensor *tensor : adapter)
    trained.erase(tensor->portIndex);
  if (!trained.empty())
    fail("the model trains '", state.tables().ports[*trained.begin()].name,
         "', which the adapter would lack; list its module in PEFT's modules_to_save, freeze it, "
         "or save a checkpoint");
}

/// The configuration is complete before the weights replace any, and takes its name right after.
void writeFiles(const fs::path &folder, std::string_view config,
                std::vector<TensorToWrite> tensors) {
  std::error_code error;
  fs::create_directories(folder, error);
  require(!error, "cannot make the folder ", folder.string(), ": ", error.message());
  AtomicFile configFile(folder / adapterConfigName);
  configFile.write(config);
  writeSafetensors(folder / adapterWeightsName, std::move(tensors), {{"format", "pt"}},
                   Durability::OnDisk);
  configFile.commit(Durability::OnDisk);
}

/// Rank 0 writes, and all learn how it went.
void writeOnFirstRank(Group &group, const std::function<void()> &write) {
  std::exception_ptr failure;
  try {
    if (group.rank() == 0)
      write();
  } catch (const Error &) {
    failure = std::current_exception();
  }
  double hasFailed = failure ? 1 : 0;
  group.combine({&hasFailed, 1}, abi::RankReduction::Max);
  if (failure)
    std::rethrow_exception(failure);
  if (hasFailed != 0)
    failWith(TCC_CANNOT_WRITE, "rank 0 could not write the adapter");
}

} // namespace

void saveAdapter(State &state, const fs::path &folder) {
  AdapterConfig config(state.tables());
  require(!config.text.empty(), "cannot save an adapter: ", config.whyUnknown);
  std::vector<const State::Tensor *> adapter;
  for (const auto &[key, name] : config.tensors) {
    adapter.push_back(&state.value(name));
    require(adapter.back()->port.quantizedBits == 0, "cannot save an adapter: '", name,
            "' is quantized; leave it out of --quantize-layers");
  }
  requireAllTrainingIn(adapter, state);
  if (folder.empty())
    failWith(TCC_CANNOT_WRITE, "the name of the adapter's folder is empty");

  bool isSharded = false;
  std::vector<TensorToWrite> tensors;
  for (size_t i = 0; i < adapter.size(); ++i) {
    const State::Tensor &tensor = *adapter[i];
    bool isGathered = state.hasReplicas() && tensor.isSharded();
    isSharded |= isGathered;
    std::string bytes = isGathered ? gatherShards(state, tensor) : state.store(tensor);
    tensors.push_back({config.tensors[i].first, dtypeOf(tensor.port), tensor.shape,
                       [bytes = std::move(bytes)] { return bytes; }});
  }
  auto write = [&] {
    failingWith(TCC_CANNOT_WRITE, [&] { writeFiles(folder, config.text, std::move(tensors)); });
  };
  if (isSharded)
    return writeOnFirstRank(*state.group(), write);
  write();
}

} // namespace tcc::runtime
