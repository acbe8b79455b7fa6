#include "prim/Bounds.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tcc::prim {
namespace {

using Known = std::optional<Bounds>;

Bounds below(const Expr &limit) { return {0, limit - 1}; }

bool fits(const Bounds &bounds, DType dtype) {
  return bounds.least.range().min >= identityOf(Reduction::Max, dtype).toInteger() &&
         bounds.most.range().max <= identityOf(Reduction::Min, dtype).toInteger();
}

bool replacesAll(ScatterOp op) {
  return !op.getAdd() && isPermutation(op.getIndices()) &&
         op.getIndices().getType().getNumElements() == op.getType().getSizes()[op.getAxis()];
}

class Search {
public:
  Known of(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || !isInteger(typeOf(value).getDtype()) || --steps < 0)
      return std::nullopt;
    if (std::optional<Scalar> constant = constantOf(value);
        constant && llvm::isInt<32>(constant->toInteger()))
      return Bounds{constant->toInteger(), constant->toInteger()};
    return TypeSwitch<Operation *, Known>(op)
        .Case([](IotaOp op) { return below(op.getType().getSizes()[op.getAxis()]); })
        .Case([](CheckIndexOp op) { return below(max(op.getSize(), 1)); })
        .Case([](TableOp op) {
          return Bounds{*llvm::min_element(op.getValues()), *llvm::max_element(op.getValues())};
        })
        .Case([&](SortOp op) -> Known {
          return value == op.getOrder() ? below(typeOf(value).getSizes().back()) : of(op.getKeys());
        })
        .Case<View, GatherOp, PlaceOp, MaterializeOp, DetachOp>(
            [&](auto) { return of(op->getOperand(0)); })
        .Case([&](ConvertOp op) {
          Known from = of(op.getInput());
          if (!from && op.getInput().getType().getDtype() == DType::I16)
            from = Bounds{llvm::minIntN(16), llvm::maxIntN(16)};
          return from && fits(*from, op.getType().getDtype()) ? from : std::nullopt;
        })
        .Case([&](NotOp op) -> Known {
          Known from = isUnsigned(op.getType().getDtype()) ? std::nullopt : of(op.getInput());
          return from ? Known({-1 - from->most, -1 - from->least}) : std::nullopt;
        })
        .Case([&](ScatterOp op) { return replacesAll(op) ? of(op.getUpdates()) : std::nullopt; })
        .Case([&](DivOp op) { return ofQuotient(op); })
        .Default([](Operation *) { return std::nullopt; });
  }

private:
  Known ofQuotient(DivOp op) {
    Known dividend = of(op.getLhs()), divisor = of(op.getRhs());
    if (!dividend || !divisor || divisor->least != divisor->most ||
        !provablyLess(0, divisor->least) || !provablyLessOrEqual(0, dividend->least))
      return std::nullopt;
    return Bounds{0, floorDiv(dividend->most, divisor->least)};
  }

  /// How many more ops it may look at, which keeps its callers linear.
  int steps = 48;
};

} // namespace

std::optional<Bounds> boundsOf(Value integers) { return Search().of(integers); }

bool isPermutation(Value indices) {
  Expr count = typeOf(indices).getNumElements();
  while (isa_and_nonnull<ReshapeOp, TransposeOp, ReverseOp, PlaceOp, DetachOp>(
      indices.getDefiningOp()))
    indices = indices.getDefiningOp()->getOperand(0);
  if (auto iota = indices.getDefiningOp<IotaOp>())
    return iota.getType().getSizes()[iota.getAxis()] == count;
  auto sort = indices.getDefiningOp<SortOp>();
  return sort && indices == sort.getOrder() && typeOf(indices).getSizes().back() == count;
}

} // namespace tcc::prim
