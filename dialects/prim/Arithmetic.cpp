// Arithmetic, logic, comparison and conversion: builder, scalar form and derivative of each.
#include "prim/Elementwise.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;

namespace tcc::prim {

llvm::SmallVector<Tensor, 3> unify(ArrayRef<Operand> operands, ShapeRef atLeast) {
  Tensor first;
  Shape sizes(atLeast);
  for (const Operand &operand : operands) {
    if (const auto *tensor = std::get_if<Tensor>(&operand)) {
      first = first ? first : *tensor;
      sizes = broadcastShapes(sizes, tensor->sizes());
    }
  }
  require(static_cast<bool>(first), "expected a tensor among the operands");
  return llvm::map_to_vector<3>(operands, [&](const Operand &operand) {
    if (const auto *tensor = std::get_if<Tensor>(&operand))
      return broadcast(*tensor, sizes);
    return first.builder().constant(std::get<Scalar>(operand), first.dtype(), sizes);
  });
}

Value scalarConstant(ScalarBuilder &b, Type type, int64_t value) {
  if (isa<FloatType>(type))
    return arith::ConstantOp::create(b, b.getFloatAttr(type, static_cast<double>(value)));
  APInt bits = APInt(64, value, /*isSigned=*/true).trunc(type.getIntOrFloatBitWidth());
  return arith::ConstantOp::create(b, b.getIntegerAttr(type, bits));
}

template <typename Float, typename Signed, typename Unsigned = Signed>
static Value byType(Operation *op, ScalarBuilder &b, Value x, Value y) {
  DType dtype = operandType(op);
  if (isFloat(dtype))
    return Float::create(b, x, y);
  if (isUnsigned(dtype))
    return Unsigned::create(b, x, y);
  return Signed::create(b, x, y);
}

Tensor operator-(Tensor x) { return unary<NegOp>(x); }
Value NegOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  if (isFloat(operandType(*this)))
    return arith::NegFOp::create(b, x[0]);
  return arith::SubIOp::create(b, scalarConstant(b, x[0].getType(), 0), x[0]);
}
void NegOp::vjp(Gradients &grads) { grads.add(getInput(), -grads.of(getResult())); }

Tensor abs(Tensor x) { return isUnsigned(x.dtype()) ? x : unary<AbsOp>(x); }
Value AbsOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  if (isFloat(operandType(*this)))
    return math::AbsFOp::create(b, x[0]);
  Value negated = arith::SubIOp::create(b, scalarConstant(b, x[0].getType(), 0), x[0]);
  return isUnsigned(operandType(*this)) ? x[0] : arith::MaxSIOp::create(b, x[0], negated);
}
void AbsOp::vjp(Gradients &grads) {
  grads.add(getInput(), grads.of(getResult()) * sign(grads.use(getInput())));
}

Tensor sign(Tensor x) {
  return x.dtype() == DType::Bool ? x : convert(x > 0, x.dtype()) - convert(x < 0, x.dtype());
}
Tensor isNan(Tensor x) { return notEqual(x, x); }

Tensor detach(Tensor x) { return isFloat(x.dtype()) ? unary<DetachOp>(x) : x; }
Value DetachOp::emitScalar(ScalarBuilder &, ValueRange x) { return x[0]; }

Tensor redirect(Tensor x, Tensor receiver) {
  return x.builder().make<RedirectOp>(x.type(), detach(x).value(), receiver.value());
}
Tensor RedirectOp::decompose(Builder &b) { return b.use(getInput()); }
void RedirectOp::vjp(Gradients &grads) { grads.add(getReceiver(), grads.of(getResult())); }

Tensor operator+(Operand a, Operand b) { return binary<AddOp>(a, b); }
Value AddOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return byType<arith::AddFOp, arith::AddIOp>(*this, b, x[0], x[1]);
}
void AddOp::vjp(Gradients &grads) {
  grads.add(getLhs(), grads.of(getResult()));
  grads.add(getRhs(), grads.of(getResult()));
}

Tensor operator-(Operand a, Operand b) { return binary<SubOp>(a, b); }
Value SubOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return byType<arith::SubFOp, arith::SubIOp>(*this, b, x[0], x[1]);
}
void SubOp::vjp(Gradients &grads) {
  grads.add(getLhs(), grads.of(getResult()));
  grads.add(getRhs(), -grads.of(getResult()));
}

Tensor operator*(Operand a, Operand b) { return binary<MulOp>(a, b); }
Value MulOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return byType<arith::MulFOp, arith::MulIOp>(*this, b, x[0], x[1]);
}
void MulOp::vjp(Gradients &grads) {
  grads.add(getLhs(), grads.of(getResult()) * grads.use(getRhs()));
  grads.add(getRhs(), grads.of(getResult()) * grads.use(getLhs()));
}

Tensor fma(Operand a, Operand b, Operand c) {
  auto x = unify({a, b, c});
  if (!isFloat(x[0].dtype()))
    return x[0] * x[1] + x[2];
  return x[0].builder().make<FmaOp>(x[0].type(), x[0].value(), x[1].value(), x[2].value());
}
Value FmaOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return math::FmaOp::create(b, x[0], x[1], x[2]);
}
void FmaOp::vjp(Gradients &grads) {
  Tensor g = grads.of(getResult());
  grads.add(getLhs(), g * grads.use(getRhs()));
  grads.add(getRhs(), g * grads.use(getLhs()));
  grads.add(getAddend(), g);
}

/// LLVM leaves x / 0 and MIN / -1 undefined, so both divide by 1.
static Value definedDivisor(ScalarBuilder &b, DType dtype, Value x, Value y) {
  if (isFloat(dtype))
    return y;
  Type type = y.getType();
  auto is = [&](Value value, int64_t constant) -> Value {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, value,
                                 scalarConstant(b, type, constant));
  };
  Value undefined = is(y, 0);
  if (!isUnsigned(dtype)) {
    Value overflows =
        arith::AndIOp::create(b, is(x, llvm::minIntN(type.getIntOrFloatBitWidth())), is(y, -1));
    undefined = arith::OrIOp::create(b, undefined, overflows);
  }
  return arith::SelectOp::create(b, undefined, scalarConstant(b, type, 1), y);
}

Tensor operator/(Operand a, Operand b) { return binary<DivOp>(a, b); }
Value DivOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return byType<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>(
      *this, b, x[0], definedDivisor(b, operandType(*this), x[0], x[1]));
}
void DivOp::vjp(Gradients &grads) {
  Tensor g = grads.of(getResult());
  Tensor divisor = grads.use(getRhs());
  grads.add(getLhs(), g / divisor);
  grads.add(getRhs(), -g * (grads.use(getResult()) / divisor));
}

Tensor rem(Operand a, Operand b) { return binary<RemOp>(a, b); }
Value RemOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return byType<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(
      *this, b, x[0], definedDivisor(b, operandType(*this), x[0], x[1]));
}
void RemOp::vjp(Gradients &grads) {
  Tensor g = grads.of(getResult());
  grads.add(getLhs(), g);
  grads.add(getRhs(), -g * trunc(grads.use(getLhs()) / grads.use(getRhs())));
}

/// `loses` says when an operand is not the one chosen.
static void shareAmongTies(Gradients &grads, Operation *op, Comparison loses) {
  Tensor a = grads.use(op->getOperand(0));
  Tensor b = grads.use(op->getOperand(1));
  Tensor g = grads.of(op->getResult(0));
  Tensor share = select(equal(a, b), g * 0.5, g);
  grads.add(a.value(), select(compare(loses, a, b), 0, share));
  grads.add(b.value(), select(compare(loses, b, a), 0, share));
}

Tensor maximum(Operand a, Operand b) { return binary<MaxOp>(a, b); }
Value MaxOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return byType<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>(*this, b, x[0], x[1]);
}
void MaxOp::vjp(Gradients &grads) { shareAmongTies(grads, *this, Comparison::Lt); }

Tensor minimum(Operand a, Operand b) { return binary<MinOp>(a, b); }
Value MinOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return byType<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>(*this, b, x[0], x[1]);
}
void MinOp::vjp(Gradients &grads) { shareAmongTies(grads, *this, Comparison::Gt); }

Tensor operator~(Tensor x) { return unary<NotOp>(x); }
Value NotOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return arith::XOrIOp::create(b, x[0], scalarConstant(b, x[0].getType(), -1));
}

Tensor operator&(Operand a, Operand b) { return binary<AndOp>(a, b); }
Value AndOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return arith::AndIOp::create(b, x[0], x[1]);
}

Tensor operator|(Operand a, Operand b) { return binary<OrOp>(a, b); }
Value OrOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return arith::OrIOp::create(b, x[0], x[1]);
}

Tensor operator^(Operand a, Operand b) { return binary<XorOp>(a, b); }
Value XorOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return arith::XOrIOp::create(b, x[0], x[1]);
}

static Value compareScalars(ScalarBuilder &b, DType dtype, Comparison kind, Value x, Value y) {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  static constexpr std::array floats = {F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE};
  static constexpr std::array signeds = {I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge};
  static constexpr std::array unsigneds = {I::eq, I::ne, I::ult, I::ule, I::ugt, I::uge};
  auto which = static_cast<size_t>(kind);
  if (isFloat(dtype))
    return arith::CmpFOp::create(b, floats.at(which), x, y);
  return arith::CmpIOp::create(b, (isUnsigned(dtype) ? unsigneds : signeds).at(which), x, y);
}

Tensor compare(Comparison kind, Operand a, Operand b) { return binary<CompareOp>(a, b, kind); }
TensorType CompareOp::typeRule() { return uniformType(*this, Elements::Any).with(DType::Bool); }
Value CompareOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return compareScalars(b, operandType(*this), getKind(), x[0], x[1]);
}

Tensor select(Tensor condition, Operand onTrue, Operand onFalse) {
  auto x = unify({onTrue, onFalse}, condition.sizes());
  return condition.builder().make<SelectOp>(x[0].type(), broadcast(condition, x[0].sizes()).value(),
                                            x[0].value(), x[1].value());
}
TensorType SelectOp::typeRule() {
  TensorType type = getOnTrue().getType();
  requireSame(getOnFalse().getType(), type, "each choice");
  requireSame(getCondition().getType(), type.with(DType::Bool), "the condition");
  return type;
}
Value SelectOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return arith::SelectOp::create(b, x[0], x[1], x[2]);
}
void SelectOp::vjp(Gradients &grads) {
  Tensor condition = grads.use(getCondition());
  grads.add(getOnTrue(), select(condition, grads.of(getResult()), 0));
  grads.add(getOnFalse(), select(condition, 0, grads.of(getResult())));
}

Tensor convert(Tensor x, DType dtype) {
  return x.dtype() == dtype ? x : x.builder().make<ConvertOp>(x.type().with(dtype), x.value());
}
Tensor widen(Tensor x) { return convert(x, computeType(x.dtype())); }
TensorType ConvertOp::typeRule() { return getInput().getType().with(getType().getDtype()); }
// Like every scalar form, this sees narrower floats as f32; its caller does that last rounding.
Value ConvertOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  DType from = computeType(operandType(*this));
  DType to = computeType(getType().getDtype());
  Type type = scalarType(getContext(), to);
  if (to == DType::Bool)
    return compareScalars(b, from, Comparison::Ne, x[0], scalarConstant(b, x[0].getType(), 0));
  if (!isFloat(from) || isFloat(to))
    return convertScalarToDtype(b, b.getLoc(), x[0], type, isUnsigned(from));
  // `fptosi` out of range is poison, where the GPU saturates and turns NaN into zero. As in
  // PyTorch, a type narrower than 32 bits then wraps.
  IntegerType whole = b.getIntegerType(to == DType::I32 ? 32 : 64);
  Value limit = arith::ConstantOp::create(
      b, b.getFloatAttr(x[0].getType(), std::ldexp(1.0, static_cast<int>(whole.getWidth()) - 1)));
  auto where = [&](Comparison kind, Value other, int64_t value, Value otherwise) -> Value {
    return arith::SelectOp::create(b, compareScalars(b, from, kind, x[0], other),
                                   scalarConstant(b, whole, value), otherwise);
  };
  Value result = arith::FPToSIOp::create(b, whole, x[0]);
  result = where(Comparison::Ge, limit, llvm::maxIntN(whole.getWidth()), result);
  result = where(Comparison::Le, arith::NegFOp::create(b, limit), llvm::minIntN(whole.getWidth()),
                 result);
  result = where(Comparison::Ne, x[0], 0, result);
  return convertScalarToDtype(b, b.getLoc(), result, type, /*isUnsignedCast=*/false);
}
void ConvertOp::vjp(Gradients &grads) {
  grads.add(getInput(), convert(grads.of(getResult()), operandType(*this)));
}

} // namespace tcc::prim
