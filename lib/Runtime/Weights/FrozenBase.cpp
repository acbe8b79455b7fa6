#include "FrozenBase.h"

#include "Distributed/Replicas.h"
#include "Failure.h"
#include "tcc/Support/AdapterNames.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tcc::runtime {

static constexpr std::string_view keyPrefix = ".frozen.";

static bool isUpdated(const abi::Port &port) { return (port.flags & TCC_PORT_UPDATED) != 0; }

FrozenBase::FrozenBase(const State &state)
    : state(state), trainsAdapter(std::ranges::any_of(state.values(), [](const auto &tensor) {
        return tensor.port.role == TCC_ROLE_PARAMETER && isUpdated(tensor.port) &&
               AdapterName(tensor.port.name).isLora();
      })) {}

bool FrozenBase::contains(const State::Tensor &tensor) const {
  return trainsAdapter && tensor.port.role == TCC_ROLE_PARAMETER && !isUpdated(tensor.port) &&
         !AdapterName(tensor.port.name).isOfAdapter();
}

std::string FrozenBase::keyOf(const State::Tensor &tensor) {
  return concatenate(keyPrefix, tensor.port.name);
}

bool FrozenBase::isOmittedFrom(const SafetensorsFile &file) {
  auto first = file.tensors().lower_bound(keyPrefix);
  return first != file.tensors().end() && first->first.starts_with(keyPrefix);
}

std::string FrozenBase::digestOf(std::string_view bytes) {
  uint64_t hash = XXH3_64bits(bytes.data(), bytes.size());
  return {reinterpret_cast<const char *>(&hash), sizeof hash};
}

void FrozenBase::requireSame(const std::vector<const State::Tensor *> &tensors,
                             const SafetensorsFile &file, const std::string &fileName) const {
  bool isSharded = state.hasReplicas() && std::ranges::any_of(tensors, &State::Tensor::isSharded);
  double isLacking = std::ranges::all_of(tensors, &State::Tensor::isReady) ? 0 : 1;
  if (isSharded)
    state.group()->combine({&isLacking, 1}, abi::RankReduction::Max);
  // A rank that holds all of the base may get it from rank 0 in its first call.
  if (isLacking != 0 && !isSharded && state.hasReplicas() && state.group()->rank() != 0)
    return;
  if (isLacking != 0)
    failWith(TCC_NOT_READY, fileName, " leaves out the frozen base; load that first",
             isSharded ? ", on every rank" : "");

  std::vector<double> differs;
  for (const State::Tensor *tensor : tensors) {
    bool isGathered = isSharded && tensor->isSharded();
    std::string bytes = isGathered ? gatherShards(state, *tensor) : state.store(*tensor);
    bool isSame = digestOf(bytes) == file.tensors().at(keyOf(*tensor)).view.storage;
    differs.push_back(isSame || (isGathered && state.group()->rank() != 0) ? 0 : 1);
  }
  if (isSharded)
    state.group()->combine(differs, abi::RankReduction::Max);
  if (auto first = std::ranges::find(differs, 1); first != differs.end())
    fail(fileName, " was trained on another base: ", std::ranges::count(differs, 1), " of ",
         differs.size(), " frozen weights differ, such as '",
         tensors[first - differs.begin()]->port.name,
         "'. Load the same base first, with the same types and --quantize. To put its adapter on "
         "this base, load it with --weights or tcc_model_load_weights.");
}

} // namespace tcc::runtime
