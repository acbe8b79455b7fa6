#include "prim/Collective.h"

#include "prim/Locations.h"
#include "prim/Rules.h"
#include "tcc/Runtime/Abi.h"

using namespace mlir;

namespace tcc::prim {
namespace {

using enum CollectiveKind;

bool reduces(CollectiveKind kind) {
  return kind == AllReduce || kind == ReduceScatter || kind == ReduceShards;
}

/// The nearest type that NCCL can combine.
DType combinedAs(DType dtype) {
  if (dtype == DType::Bool)
    return DType::U8;
  return dtype == DType::I16 ? DType::I32 : isFloat8(dtype) ? DType::F32 : dtype;
}

Tensor exchange(CollectiveKind kind, Tensor x, int64_t root, int64_t ranks) {
  return x.builder().make<CollectiveOp>(x.type(), kind, x.value(), RankReduction::Sum, root, ranks);
}

Tensor combine(CollectiveKind kind, Tensor x, RankReduction reduction, int64_t ranks) {
  if (x.dtype() == DType::Bool) {
    require(reduction != RankReduction::Mean, "bools have no average");
    if (reduction == RankReduction::Sum)
      reduction = RankReduction::Max;
  }
  Tensor wide = convert(x, combinedAs(x.dtype()));
  return convert(x.builder().make<CollectiveOp>(wide.type(), kind, wide.value(), reduction,
                                                /*root=*/int64_t(0), ranks),
                 x.dtype());
}

} // namespace

Tensor allReduce(Tensor x, RankReduction reduction) { return combine(AllReduce, x, reduction, 0); }
Tensor allGather(Tensor x, int64_t ranks) { return exchange(AllGather, x, 0, ranks); }
Tensor reduceScatter(Tensor x, RankReduction reduction, int64_t ranks) {
  return combine(ReduceScatter, x, reduction, ranks);
}
Tensor broadcastFrom(Tensor x, int64_t root) { return exchange(Broadcast, x, root, 0); }
Tensor allToAll(Tensor x, int64_t ranks) { return exchange(AllToAll, x, 0, ranks); }

bool worksInPlace(CollectiveKind kind) {
  return kind == AllReduce || kind == Broadcast || kind == GatherShards;
}

Shard shardOf(int64_t elements, int64_t fewestRanks) {
  int64_t most = abi::shardOf(elements, 0, fewestRanks).count, unit = abi::shardUnit(elements);
  std::string name = concatenate("share_of_", elements);
  return {Expr::symbol("start_of_" + name, {0, elements}, 0, unit),
          Expr::symbol(name, {0, most}, most, unit)};
}

Tensor meanOfShard(Tensor x, int64_t fewestRanks) {
  Expr count = shardOf(x.numElements().constantTerm(), fewestRanks).count;
  return x.builder().make<CollectiveOp>(x.type().with(count), ReduceShards, x.value(),
                                        RankReduction::Mean, int64_t(0), int64_t(0));
}

Tensor gatherShards(Tensor x) { return exchange(GatherShards, x, 0, 0); }

Tensor unshard(Tensor shard, ShapeRef sizes) {
  return shard.builder().make<CollectiveOp>(shard.type().with(sizes), Unshard, shard.value(),
                                            RankReduction::Sum, int64_t(0), int64_t(0));
}

CollectiveOp asUnshard(Operation *op) {
  auto collective = dyn_cast_if_present<CollectiveOp>(op);
  return collective && collective.getKind() == Unshard ? collective : nullptr;
}

TensorType CollectiveOp::typeRule() {
  TensorType type = getInput().getType();
  require(!reduces(getKind()) || combinedAs(type.getDtype()) == type.getDtype(),
          "ranks cannot combine elements of ", nameOf(type.getDtype()));
  require(getRoot() >= 0 && getRanks() >= 0, "a rank cannot be negative");
  if (worksInPlace(getKind()))
    return type;
  if (getKind() == ReduceShards || getKind() == Unshard) {
    auto [whole, shard] =
        getKind() == Unshard ? std::pair(getType(), type) : std::pair(type, getType());
    require(whole.getNumElements().isConstant() && shard.getRank() == 1,
            "a shard is a vector, of a tensor whose size is fixed");
    return getType().with(type.getDtype());
  }
  require(getRanks() > 0, "expected at least one rank");
  requireAxis(type, 0);
  Expr rows = type.getSizes().front();
  if (getKind() == AllGather)
    return withSize(type, 0, rows * getRanks());
  require(!rows.isConstant() || mod(rows, getRanks()) == 0, getRanks(), " ranks cannot divide ",
          rows, " rows evenly");
  return getKind() == AllToAll ? type : withSize(type, 0, floorDiv(rows, getRanks()));
}

Expr CollectiveOp::flops() { return 0; }

void CollectiveOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getAwaited())
    effects.emplace_back(MemoryEffects::Write::get());
}

void CollectiveOp::vjp(Gradients &grads) {
  Tensor g = grads.of(getResult());
  RankReduction reduction = getReduction();
  bool isLinear = reduction == RankReduction::Sum || reduction == RankReduction::Mean;
  if (getKind() == AllReduce && isLinear)
    return grads.add(getInput(), allReduce(g, reduction));
  if (getKind() == AllGather)
    return grads.add(getInput(), reduceScatter(g, RankReduction::Sum, getRanks()));
  if (getKind() == AllToAll)
    return grads.add(getInput(), allToAll(g, getRanks()));
  if (getKind() != ReduceScatter || !isLinear)
    throw ErrorAt(getLoc(), concatenate("this ", stringifyCollectiveKind(getKind()).str(),
                                        " has no gradient; detach() its input, or use a sum"));
  Tensor whole = reshape(allGather(g, getRanks()), getInput().getType().getSizes());
  grads.add(getInput(), reduction == RankReduction::Mean ? whole / getRanks() : whole);
}

} // namespace tcc::prim
