#include "Denominators.h"

#include "tcc/Ops/DeviceValues.h"

#include <cmath>

using namespace mlir;
using namespace tcc::prim;

namespace tcc::train {
namespace {

bool isSum(Operation *op) {
  auto reduce = dyn_cast_or_null<ReduceOp>(op);
  return reduce && reduce.getKind() == Reduction::Sum;
}

/// The operand of a binary op that is not a constant, with the other's value.
std::optional<std::pair<Value, double>> besideNumber(ValueRange pair) {
  for (unsigned side : {0, 1})
    if (std::optional<double> number = numberIn(pair[side]))
      return std::pair(pair[1 - side], *number);
  return std::nullopt;
}

bool isAdditive(Value value, const Origins &origins) {
  Operation *op = value.getDefiningOp();
  if (!op || origins.lookup(value).kind != Origin::Pooled)
    return false;
  if (sumsSamples(op, origins))
    return true;
  auto additive = [&](Value operand) { return isAdditive(operand, origins); };
  auto isFixed = [&](Value operand) { return origins.lookup(operand).kind == Origin::Fixed; };
  if (isa<MulOp>(op))
    return llvm::any_of(op->getOperands(), isFixed) && llvm::any_of(op->getOperands(), additive);
  return (isa<View, ConvertOp, DetachOp, AddOp, SubOp>(op) || isSum(op)) &&
         llvm::all_of(op->getOperands(), additive);
}

/// Takes one guard against dividing by zero off `count.total`, and returns whether there was one.
bool peelGuard(Denominator &count) {
  Value value = count.total;
  while (isa_and_nonnull<BroadcastOp, ConvertOp, DetachOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto reshape = value.getDefiningOp<ReshapeOp>();
  if (reshape && reshape.getType().getRank() > reshape.getInput().getType().getRank()) {
    count.total = reshape.getInput();
    return true;
  }
  count.total = value;
  Operation *op = value.getDefiningOp();
  if (auto clamp = dyn_cast_or_null<SelectOp>(op); // The choice only decides its gradient.
      clamp && clamp.getOnFalse().getDefiningOp<DetachOp>()) {
    auto bounded = clamp.getOnFalse().getDefiningOp()->getOperand(0).getDefiningOp<MaxOp>();
    op = bounded && bounded.getLhs() == clamp.getOnTrue() ? bounded : op;
  }
  auto beside = isa_and_nonnull<AddOp, MaxOp, SelectOp>(op)
                    ? besideNumber(op->getOperands().take_back(2))
                    : std::nullopt;
  if (!beside)
    return false;
  auto [inner, number] = *beside;
  // where(n < 1, 1, n) is a clamp, but where(n == 0, 1, n) changes no count that matters.
  auto test = isa<SelectOp>(op) ? op->getOperand(0).getDefiningOp<CompareOp>() : nullptr;
  if (isa<AddOp>(op))
    count.offset += number;
  else if (isa<MaxOp>(op) || (test && numberIn(test.getRhs()) == number))
    count.floor = std::max(count.floor, number + count.offset);
  count.total = inner;
  return true;
}

/// Equal ops are not merged yet, and two spellings of one mask differ in casts and reshapes.
bool areSame(Value a, Value b, int depth = 12) {
  if (numberIn(a) || numberIn(b))
    return numberIn(a) == numberIn(b);
  a = underCasts(a), b = underCasts(b);
  Operation *one = a.getDefiningOp(), *other = b.getDefiningOp();
  if (a == b || !one || !other || depth == 0)
    return a == b;
  return one->getName() == other->getName() && one->getNumRegions() == 0 &&
         cast<OpResult>(a).getResultNumber() == cast<OpResult>(b).getResultNumber() &&
         one->getAttrDictionary() == other->getAttrDictionary() &&
         (isa<Elementwise>(one) ? typeOf(a).getNumElements() == typeOf(b).getNumElements()
                                : a.getType() == b.getType()) &&
         llvm::equal(one->getOperands(), other->getOperands(),
                     [&](Value x, Value y) { return areSame(x, y, depth - 1); });
}

Value underSums(Value value) {
  value = underCasts(value);
  return isSum(value.getDefiningOp()) ? underSums(value.getDefiningOp()->getOperand(0)) : value;
}

} // namespace

Value underCasts(Value value) {
  while (Operation *op = value.getDefiningOp()) {
    bool truncates = isa<ConvertOp>(op) && isFloat(typeOf(op->getOperand(0)).getDtype()) &&
                     !isFloat(typeOf(value).getDtype());
    bool tests = isa<ConvertOp>(op) && typeOf(value).getDtype() == DType::Bool;
    if (!isa<ConvertOp, ReshapeOp, BroadcastOp>(op) || truncates || tests)
      break;
    value = op->getOperand(0);
  }
  return value;
}

std::optional<double> numberIn(Value value) {
  std::optional<Scalar> constant = constantOf(underCasts(value));
  return constant ? std::optional(constant->toDouble()) : std::nullopt;
}

std::optional<Expr> sizeIn(Value value) {
  if (auto size = underCasts(value).getDefiningOp<SizeOp>())
    return size.getValue();
  std::optional<double> number = numberIn(value);
  if (number && *number >= 1 && *number < 0x1p53 && *number == std::floor(*number))
    return Expr(static_cast<int64_t>(*number));
  return std::nullopt;
}

bool sumsSamples(Operation *op, const Origins &origins) {
  auto isPerSample = [&](Value v) { return origins.lookup(v).kind == Origin::PerSample; };
  return (isSum(op) || isa<ReshapeOp, MatmulOp>(op)) &&
         llvm::all_of(op->getOperands(), isPerSample) &&
         origins.lookup(op->getResult(0)).kind == Origin::Pooled;
}

std::optional<Denominator> asCountOfSamples(Value divisor, const Origins &origins) {
  Denominator count{.total = divisor};
  while (peelGuard(count))
    continue;
  if (auto size = count.total.getDefiningOp<SizeOp>(); size && ops::dependsOnData(size.getValue()))
    return count;
  if (auto mean = underCasts(count.total).getDefiningOp<DivOp>();
      mean && sizeIn(mean.getRhs()) && origins.lookup(count.total).kind == Origin::Pooled &&
      isSum(underCasts(mean.getLhs()).getDefiningOp()))
    return Denominator{.total = mean.getLhs(), .isOfMean = true};
  return isAdditive(count.total, origins) ? std::optional(count) : std::nullopt;
}

bool areProportional(const Denominator &a, const Denominator &b) {
  constexpr double mostForEpsilon = 1e-4;
  if (a.total && b.total)
    return std::abs(a.offset - b.offset) < mostForEpsilon &&
           areSame(underSums(a.total), underSums(b.total));
  return !a.total && !b.total && a.size * b.size.knownDivisor() == b.size * a.size.knownDivisor();
}

} // namespace tcc::train
