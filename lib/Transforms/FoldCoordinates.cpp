// Position ids and masks often take scans, gathers and checks to compute what their coordinates
// already say. This pass writes them directly, and so changes no value.
#include "prim/Rewrite.h"
#include "tcc/Analysis/Formulas.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_FOLDCOORDINATESPASS
#include "tcc/Transforms/Passes.h.inc"

namespace {

Tensor build(prim::Builder &b, const Progression &progression, prim::TensorType type) {
  Tensor sum = b.size(progression.start, DType::I64);
  for (auto [axis, step] : llvm::enumerate(progression.steps)) {
    if (step == 0)
      continue;
    Shape sizes(type.getRank(), 1);
    sizes[axis] = type.getSizes()[axis];
    sum = sum + b.iota(sizes, static_cast<int64_t>(axis)) * b.size(step, DType::I64);
  }
  return broadcast(convert(sum, type.getDtype()), type.getSizes());
}

/// A gather at evenly spaced indices is a slice, whose gradient needs no sort.
Tensor gatherAsSlice(prim::Builder &b, GatherOp op, const Expr &indices) {
  Tensor table = b.use(op.getInput());
  int64_t axis = op.getAxis();
  ShapeRef sizes = op.getIndices().getType().getSizes();
  std::optional<Progression> progression = asProgression(indices, sizes);
  if (!progression || !provablyLessOrEqual(0, indices) || !provablyLess(indices, table.size(axis)))
    return {};
  Shape unrepeated(op.getType().getSizes());
  Expr count = 1;
  std::optional<int64_t> step;
  for (int64_t d : llvm::reverse(llvm::seq(std::ssize(sizes)))) {
    const Expr &own = progression->steps[d];
    if (own == 0) {
      unrepeated[axis + d] = 1;
      continue;
    }
    step = step.value_or(own.constantTerm());
    if (*step <= 0 || own != count * *step)
      return {};
    count = count * sizes[d];
  }
  Tensor taken = slice(table, axis, progression->start, count, step.value_or(1));
  return broadcast(reshape(taken, unrepeated), op.getType().getSizes());
}

Tensor fold(prim::Builder &b, Operation *op, Formulas &formulas) {
  Value result = op->getResult(0);
  prim::TensorType type = typeOf(result);
  std::optional<Expr> formula = formulas.of(result);
  // A formula does not tell the sign of a float's zero.
  if (formula && !isFloat(type.getDtype()) && !isa<ConstantOp>(op)) {
    if (formula->isConstant())
      return b.constant(formula->constantTerm(), type.getDtype(), type.getSizes());
    if (isa<CheckIndexOp>(op))
      return b.use(op->getOperand(0));
    if (isa<CumulativeOp, ReduceOp, GatherOp, ConcatOp, SelectOp>(op))
      if (std::optional<Progression> progression = asProgression(*formula, type.getSizes()))
        return build(b, *progression, type);
  }
  if (auto gather = dyn_cast<GatherOp>(op))
    if (std::optional<Expr> indices = formulas.of(gather.getIndices()))
      return gatherAsSlice(b, gather, *indices);
  if (isa<AndOp, OrOp>(op) && type.getDtype() == DType::Bool)
    for (unsigned side : {0, 1})
      if (formulas.of(op->getOperand(side)) == Expr(isa<AndOp>(op) ? 1 : 0))
        return b.use(op->getOperand(1 - side));
  return {};
}

} // namespace

struct FoldCoordinates : impl::FoldCoordinatesPassBase<FoldCoordinates> {
  void run(ModuleOp program) override {
    if (hasReached(program, Stage::Decomposed))
      return;
    Formulas formulas;
    rewriteEachOp(program, [&](prim::Builder &b, Operation *op) {
      Tensor folded = fold(b, op, formulas);
      if (folded)
        formulas.forget(op->getResult(0));
      return folded;
    });
  }
};

} // namespace tcc
