#include "TripBound.h"

#include "prim/Rewrite.h"
#include "tcc/Ops/DeviceValues.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::fakeprop {
namespace {

/// A larger limit stands for "none", and its tables would fit in no memory.
constexpr int64_t largestLimit = int64_t{1} << 31;

std::optional<Expr> knownInteger(Value value) {
  value = baseOfFreeOps(value);
  if (!isInteger(typeOf(value).getDtype()))
    return std::nullopt;
  if (auto size = value.getDefiningOp<SizeOp>(); size && !ops::dependsOnData(size.getValue()))
    return size.getValue();
  std::optional<Scalar> constant = constantOf(value);
  if (!constant || constant->toInteger() > largestLimit || constant->toInteger() < -largestLimit)
    return std::nullopt;
  return Expr(constant->toInteger());
}

/// What the body adds to the carried value at `index`, or 0 if that is not known.
int64_t strideOf(ValueRange next, unsigned index) {
  auto sum = baseOfFreeOps(next[index]).getDefiningOp<AddOp>();
  if (!sum)
    return 0;
  for (unsigned side : {0U, 1U}) {
    std::optional<Expr> stride = knownInteger(sum->getOperand(1 - side));
    if (baseOfFreeOps(sum->getOperand(side)) == sum->getBlock()->getArgument(index) && stride &&
        stride->isConstant())
      return stride->constantTerm();
  }
  return 0;
}

std::optional<Expr> boundOf(CompareOp test, ValueRange next, ValueRange operands) {
  Comparison kind = test.getKind();
  if (kind == Comparison::Eq || kind == Comparison::Ne)
    return std::nullopt;
  unsigned lesser = kind == Comparison::Lt || kind == Comparison::Le ? 0 : 1;
  auto counter = dyn_cast<BlockArgument>(baseOfFreeOps(test->getOperand(lesser)));
  Value greater = baseOfFreeOps(test->getOperand(1 - lesser));
  if (auto captured = dyn_cast<BlockArgument>(greater);
      captured && captured.getArgNumber() >= next.size())
    greater = operands[captured.getArgNumber()];
  std::optional<Expr> limit = knownInteger(greater);
  if (!limit || !counter || counter.getArgNumber() >= next.size())
    return std::nullopt;
  int64_t stride = strideOf(next, counter.getArgNumber());
  if (stride < 1)
    return std::nullopt;
  Expr start = knownInteger(operands[counter.getArgNumber()]).value_or(0);
  Expr end = *limit + (kind == Comparison::Le || kind == Comparison::Ge ? 1 : 0);
  return max(ceilDiv(end - start, stride), 1);
}

} // namespace

std::optional<Expr> tripBound(Value holds, ValueRange next, ValueRange operands) {
  Operation *op = baseOfFreeOps(holds).getDefiningOp();
  if (auto comparison = dyn_cast_or_null<CompareOp>(op))
    return boundOf(comparison, next, operands);
  if (!isa_and_nonnull<AndOp>(op))
    return std::nullopt;
  std::optional<Expr> one = tripBound(op->getOperand(0), next, operands);
  std::optional<Expr> other = tripBound(op->getOperand(1), next, operands);
  if (one && other)
    return min(*one, *other);
  return one ? one : other;
}

} // namespace tcc::fakeprop
