#include "prim/Rewrite.h"
#include "tcc/Analysis/ReductionSpace.h"
#include "tcc/Target/Cpu/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_ORDERCPUREDUCTIONSPASS
#include "tcc/Target/Cpu/Passes.h.inc"

namespace {

/// The emitters have one order for each shape, so the attribute need say nothing.
Tensor fixed(Reduction kind, Tensor x, int64_t first, int64_t last) {
  if (ReductionSpace::of(x.sizes(), first, last).length == 1)
    return x;
  auto axes = llvm::to_vector(llvm::seq_inclusive(first, last));
  return x.builder().make<ReduceOp>(x.type(), x.value(), kind, ArrayRef<int64_t>(axes),
                                    x.builder().getUnitAttr(), IntegerAttr());
}

/// How many partial results each result should be made of.
int64_t partsFor(const ReductionSpace &space) {
  constexpr int64_t leastElements = 1 << 16, enoughTasks = 32, shortest = 256;
  // Threads that share a row of few columns would each use a part of what the caches fetch ahead.
  constexpr int64_t columnsOfTask = 128;
  int64_t tasks = space.outer.hint() * llvm::divideCeilSigned(space.columns.hint(), columnsOfTask);
  if (4 * tasks >= enoughTasks)
    return 1;
  int64_t most = std::min(
      {space.numElements().hint() / leastElements, enoughTasks, space.length.hint() / shortest});
  for (int64_t parts = most; 2 * parts > most && parts > 1; --parts)
    if (mod(space.length, parts) == 0)
      return parts;
  return most;
}

Tensor order(prim::Builder &b, ReduceOp op) {
  Tensor x = b.use(op.getInput()), partial;
  Reduction kind = op.getKind();
  // Axes with a kept one between them are reduced in turn, from the innermost.
  int64_t first = startOfInnermostAxes(op), last = op.getAxes().back();
  auto space = ReductionSpace::of(x.sizes(), first, last);
  if (int64_t parts = partsFor(space); parts > 1) {
    Expr each = ceilDiv(space.length, parts);
    Tensor whole = reshape(x, {space.outer, space.length, space.columns});
    whole = pad(whole, 1, 0, parts * each - space.length, identityOf(kind, x.dtype()));
    Tensor split = reshape(whole, {space.outer, parts, each, space.columns});
    partial = fixed(kind, fixed(kind, split, 2, 2), 1, 1);
  } else {
    partial = fixed(kind, x, first, last);
  }
  Shape sizes(x.sizes());
  std::fill(sizes.begin() + first, sizes.begin() + last + 1, 1);
  auto others = op.getAxes().take_while([&](int64_t axis) { return axis < first; });
  return reduce(kind, reshape(partial, sizes), others);
}

} // namespace

struct OrderCpuReductions : impl::OrderCpuReductionsPassBase<OrderCpuReductions> {
  void run(ModuleOp program) override {
    rewriteEachOp(program, [](prim::Builder &b, Operation *op) {
      auto reduction = dyn_cast<ReduceOp>(op);
      return reduction && !reduction.getOrder() ? order(b, reduction) : Tensor();
    });
  }
};

} // namespace tcc
