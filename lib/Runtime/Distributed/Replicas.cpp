#include "Replicas.h"

#include "Failure.h"
#include "StableHash.h"

#include <array>

namespace tcc::runtime {
namespace {

/// A number that differs if the ranks would not exchange the same tensors. A double holds it.
double fingerprintOf(const State &state, const abi::Program &program) {
  std::string text;
  for (const State::Tensor &tensor : state.values())
    text += concatenate(tensor.port.name, tensor.type(), tensor.port.flags, tensor.needsValue);
  for (abi::Setting setting : program.settings)
    text += concatenate(setting.flag, setting.value);
  for (abi::Collective collective : program.collectives)
    text += concatenate(static_cast<int>(collective.kind), ":", collective.transfers.count, " ");
  return static_cast<double>(stableHash(text) >> 12);
}

bool isBroadcast(const State::Tensor &tensor) { return tensor.needsValue && !tensor.isSharded(); }

void requireAgreement(const State &state, const abi::Program &program) {
  Group &group = *state.group();
  auto values = state.values();
  bool isSharded = std::ranges::any_of(values, &State::Tensor::isSharded);
  bool isLacking = std::ranges::any_of(values, [&](const State::Tensor &tensor) {
    return tensor.needsValue && (group.rank() == 0 ? !tensor.isReady() : !tensor.memory);
  });
  double fingerprint = fingerprintOf(state, program), resumed = isSharded && state.isResumed();
  std::array largest = {fingerprint, -fingerprint, resumed, -resumed, isLacking ? 1.0 : 0.0};
  group.combine(largest, abi::RankReduction::Max);
  if (largest[0] != -largest[1])
    failWith(TCC_RANK_LOST, "the ranks run different models, or models compiled with other flags");
  if (largest[2] != -largest[3])
    failWith(TCC_NOT_READY, "only some ranks have loaded a checkpoint; with sharded state "
                            "each must load its own shard");
  if (largest[4] == 0)
    return;
  for (const State::Tensor &tensor : values) {
    tensor.address();
    if (group.rank() == 0 && tensor.needsValue)
      tensor.requireValue();
  }
  failWith(TCC_NOT_READY, "rank 0 has no weights yet, or another rank no memory for them");
}

/// Gives each rank its shard of the weights that rank 0 has just loaded.
void scatterShards(const State &state) {
  Group &group = *state.group();
  std::vector<const State::Tensor *> sharded;
  std::vector<double> isUnsent;
  for (const State::Tensor &tensor : state.values())
    if (tensor.isSharded()) {
      sharded.push_back(&tensor);
      isUnsent.push_back(state.unsentShards.contains(&tensor));
    }
  if (sharded.empty())
    return;
  group.combine(isUnsent, abi::RankReduction::Max);
  for (size_t i = 0; i < sharded.size(); ++i) {
    if (isUnsent[i] == 0)
      continue;
    const State::Tensor &tensor = *sharded[i];
    size_t bytes = tensor.wholeBytes;
    Allocation whole(group.device(), bytes, describe(tensor.port));
    if (group.rank() == 0)
      group.device()->upload(whole.address(), state.unsentShards.at(&tensor)().data(), bytes,
                             group.stream());
    Exchange::Piece piece{whole.address(), whole.address(), bytes, bytes, DType::U8};
    group.run({abi::CollectiveKind::Broadcast, abi::RankReduction::Sum, 0, {&piece, 1}});
    std::string shard(tensor.bytes, '\0');
    group.device()->download(shard.data(), whole.address() + tensor.offset, shard.size(),
                             group.stream());
    state.write(tensor, shard);
  }
}

} // namespace

void broadcastState(const State &state, const abi::Program &program) {
  constexpr size_t mostInOneGroup = 128;
  Group &group = *state.group();
  if (group.size() == 1)
    return;
  group.device()->synchronizeAllStreams();
  requireAgreement(state, program);
  scatterShards(state);

  std::vector<Exchange::Piece> pieces;
  for (const State::Tensor &tensor : state.values())
    if (isBroadcast(tensor))
      pieces.push_back({tensor.address(), tensor.address(), tensor.bytes, tensor.bytes, DType::U8});
  for (std::span rest(pieces); !rest.empty();) {
    auto some = rest.first(std::min(rest.size(), mostInOneGroup));
    group.run({abi::CollectiveKind::Broadcast, abi::RankReduction::Sum, 0, some});
    rest = rest.subspan(some.size());
  }
  for (const State::Tensor &tensor : state.values()) {
    if (!isBroadcast(tensor))
      continue;
    tensor.memory->markWritten();
    if (tensor.port.role == TCC_ROLE_RANDOM) {
      std::string first(tensor.bytes, '\0');
      state.read(tensor, first);
      state.restore(tensor, first);
    }
  }
}

std::string gatherShards(const State &state, const State::Tensor &tensor, bool isWanted) {
  Group &group = *state.group();
  const Device &device = *group.device();
  Allocation whole(group.device(), tensor.wholeBytes, describe(tensor.port));
  device.synchronizeAllStreams();
  Device::Scope scope(device);
  device.copy(whole.address() + tensor.offset, tensor.address(), tensor.bytes, group.stream());
  Exchange::Piece piece{whole.address(), whole.address(), tensor.wholeBytes, tensor.wholeBytes,
                        dtypeOf(tensor.port)};
  group.run({abi::CollectiveKind::GatherShards, abi::RankReduction::Sum, 0, {&piece, 1}});
  std::string bytes(isWanted ? tensor.wholeBytes : 0, '\0');
  device.download(bytes.data(), whole.address(), bytes.size(), group.stream());
  return bytes;
}

} // namespace tcc::runtime
