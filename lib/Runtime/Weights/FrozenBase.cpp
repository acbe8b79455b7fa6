#include "FrozenBase.h"

#include "Distributed/Replicas.h"
#include "tcc/Support/AdapterNames.h"
#include "tcc/Support/Error.h"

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
  bool isFollower = state.hasReplicas() && state.group()->rank() != 0, isSharded = false;
  std::vector<double> differs;
  for (const State::Tensor *tensor : tensors) {
    bool isGathered = state.hasReplicas() && tensor->isSharded();
    isSharded |= isGathered;
    // The other ranks may be waiting for rank 0's weights.
    if (isFollower && !isGathered && !tensor->isReady()) {
      differs.push_back(0);
      continue;
    }
    tensor->requireValue();
    std::string bytes = isGathered ? gatherShards(state, *tensor) : state.store(*tensor);
    bool isSame = digestOf(bytes) == file.tensors().at(keyOf(*tensor)).view.storage;
    differs.push_back(isSame || (isFollower && isGathered) ? 0 : 1);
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
