// Tensors that cross between ranks, and what a program says about its ranks.
#pragma once

#include "prim/Attributes.h"
#include "prim/Tensor.h"

namespace tcc::prim {

/// These take any element type. See prim.collective.
Tensor allReduce(Tensor x, RankReduction reduction);
Tensor allGather(Tensor x, int64_t ranks);
Tensor reduceScatter(Tensor x, RankReduction reduction, int64_t ranks);
Tensor broadcastFrom(Tensor x, int64_t root);
Tensor allToAll(Tensor x, int64_t ranks);

/// Whether the result has the operand's size, and may be the same memory.
bool worksInPlace(CollectiveKind kind);

/// The elements of a flattened tensor that one rank owns. Both are symbols, whose values the
/// runtime takes from abi::shardOf.
struct Shard {
  Expr start, count;
};
/// `fewestRanks` bounds the count.
Shard shardOf(int64_t elements, int64_t fewestRanks);
/// This rank's shard of the mean over all ranks.
Tensor meanOfShard(Tensor x, int64_t fewestRanks);
/// Each shard as the rank that owns it has it in `x`.
Tensor gatherShards(Tensor x);
/// The tensor of which each rank has its `shard`.
Tensor unshard(Tensor shard, ShapeRef sizes);
/// Null unless `op` does that.
CollectiveOp asUnshard(mlir::Operation *op);

inline bool isReplicated(mlir::ModuleOp program) { return replicationAttribute.isOn(program); }

} // namespace tcc::prim
