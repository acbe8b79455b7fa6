#include "Lanes.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace tcc::emit {

int64_t lanesOf(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

Type vectorOf(Type element, int64_t lanes) {
  return lanes == 1 ? element : VectorType::get(lanes, element);
}

Value spread(ImplicitLocOpBuilder &b, Value value, int64_t lanes) {
  if (lanesOf(value) == lanes)
    return value;
  return vector::BroadcastOp::create(b, vectorOf(value.getType(), lanes), value);
}

Lanes Lanes::like(double number) const {
  TypedAttr constant;
  if (isFloat())
    constant = b->getFloatAttr(element(), number);
  else
    constant =
        b->getIntegerAttr(element(), APInt(64, static_cast<int64_t>(number), /*isSigned=*/true)
                                         .trunc(element().getIntOrFloatBitWidth()));
  if (auto vector = dyn_cast<VectorType>(value.getType()))
    constant = DenseElementsAttr::get(vector, constant);
  return {*b, arith::ConstantOp::create(*b, constant)};
}

Lanes Lanes::compare(F ofFloats, I ofIntegers, Lanes other) const {
  int64_t lanes = std::max(count(), other.count());
  Value x = spread(*b, value, lanes), y = spread(*b, other, lanes);
  if (isFloat())
    return {*b, arith::CmpFOp::create(*b, ofFloats, x, y)};
  return {*b, arith::CmpIOp::create(*b, ofIntegers, x, y)};
}

Lanes select(Lanes condition, Lanes ifTrue, Lanes ifFalse) {
  ImplicitLocOpBuilder &b = condition.builder();
  int64_t lanes = std::max({condition.count(), ifTrue.count(), ifFalse.count()});
  Value first = spread(b, ifTrue, lanes), second = spread(b, ifFalse, lanes);
  return {b, arith::SelectOp::create(b, condition, first, second)};
}

} // namespace tcc::emit
