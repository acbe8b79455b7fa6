// Ops that make values from nothing.
#include "prim/Rules.h"

#include <cmath>

using namespace mlir;

namespace tcc::prim {

double Scalar::toDouble() const {
  return std::visit([](auto number) { return static_cast<double>(number); }, value);
}

int64_t Scalar::toInteger() const {
  if (!isFloat())
    return std::get<int64_t>(value);
  double number = std::get<double>(value);
  if (std::abs(number) < 0x1p63)
    return static_cast<int64_t>(number);
  return number > 0 ? std::numeric_limits<int64_t>::max() : std::numeric_limits<int64_t>::min();
}

static double roundTo(FloatType type, double value) {
  if (isa<Float8E4M3FNType>(type))
    value = std::clamp(value, -largestFinite(DType::F8E4M3), largestFinite(DType::F8E4M3));
  // PyTorch reaches the narrow types through f32.
  APFloat number(type.getWidth() < 64 ? static_cast<double>(static_cast<float>(value)) : value);
  bool inexact = false;
  number.convert(type.getFloatSemantics(), APFloat::rmNearestTiesToEven, &inexact);
  return number.convertToDouble();
}

static TypedAttr constantAttribute(mlir::Builder b, Scalar value, DType dtype) {
  Type element = scalarType(b.getContext(), dtype);
  if (isFloat(dtype))
    return b.getF64FloatAttr(roundTo(cast<FloatType>(element), value.toDouble()));
  if (dtype == DType::Bool)
    return b.getI64IntegerAttr(value.toDouble() != 0);
  APInt bits = APInt(64, value.toInteger()).trunc(element.getIntOrFloatBitWidth());
  return b.getI64IntegerAttr(isUnsigned(dtype) ? static_cast<int64_t>(bits.getZExtValue())
                                               : bits.getSExtValue());
}

TensorType ConstantOp::typeRule() {
  DType dtype = getType().getDtype();
  bool isWide = isFloat(dtype)
                    ? isa<FloatAttr>(getValue()) && getValue().getType().isF64()
                    : isa<IntegerAttr>(getValue()) && getValue().getType().isSignlessInteger(64);
  require(isWide, "expected the value to be an ", isFloat(dtype) ? "f64" : "i64");
  require(constantAttribute(mlir::Builder(getContext()), *constantOf(*this), dtype) == getValue(),
          "the value is not exact in ", nameOf(dtype));
  return getType();
}

Tensor Builder::constant(Scalar value, DType dtype, ShapeRef sizes) {
  return make<ConstantOp>(tensorType(sizes, dtype), constantAttribute(*this, value, dtype));
}

Tensor fullLike(Tensor like, Scalar value) {
  return like.builder().constant(value, like.dtype(), like.sizes());
}

std::optional<Scalar> constantOf(Value value) {
  auto constant = value.getDefiningOp<ConstantOp>();
  if (!constant)
    return std::nullopt;
  if (auto number = dyn_cast<FloatAttr>(constant.getValue()))
    return number.getValueAsDouble();
  return cast<IntegerAttr>(constant.getValue()).getInt();
}

TensorType TableOp::typeRule() {
  require(!getValues().empty(), "a table needs values");
  return TensorType::get(getContext(), Shape{std::ssize(getValues())}, DType::I32);
}

TensorType IotaOp::typeRule() {
  requireAxis(getType(), getAxis());
  return getType().with(DType::I64);
}

Tensor Builder::iota(ShapeRef sizes, int64_t axis) {
  return make<IotaOp>(tensorType(sizes, DType::I64), axis);
}

TensorType SizeOp::typeRule() { return TensorType::get(getContext(), {}, DType::I64); }

Tensor Builder::size(const Expr &value, DType dtype) {
  if (value.isConstant())
    return constant(value.constantTerm(), dtype);
  return convert(make<SizeOp>(tensorType({}, DType::I64), value), dtype);
}

TensorType RandomOp::typeRule() {
  requireSame(getState().getType(), TensorType::get(getContext(), Expr(2), DType::I64),
              "the state");
  return getType().with(DType::F32);
}

Tensor advance(Tensor state, int64_t draws) {
  return fma(state.builder().iota(state.sizes(), 0), draws, state);
}

Tensor uniform(Tensor state, int64_t draw, ShapeRef sizes) {
  Builder &b = state.builder();
  return b.make<RandomOp>(b.tensorType(sizes, DType::F32), state.value(), draw);
}

} // namespace tcc::prim
