#include "Families.h"
#include "Pointwise.h"
#include "prim/Attributes.h"
#include "prim/Bounds.h"

namespace tcc::ops {
namespace {

bool isBool(Tensor x) { return x.dtype() == DType::Bool; }

Tensor add(OpContext &ctx, const TensorOrNumber &self, const TensorOrNumber &other,
           const Number &alpha) {
  auto body = [&](Tensor a, Tensor b) {
    if (isFloat(a.dtype()) && !alpha.equals(1))
      return fma(b, ctx.cast(alpha, b.dtype()), a);
    return isBool(a) ? a | scaled(ctx, b, alpha) : a + scaled(ctx, b, alpha);
  };
  return pointwise(ctx, Promotion::Common, body, self, other);
}

Tensor subtract(OpContext &ctx, const TensorOrNumber &self, const TensorOrNumber &other,
                const Number &alpha) {
  auto body = [&](Tensor a, Tensor b) {
    require(!isBool(a), "bools cannot be subtracted; use ^ or logical_xor");
    if (isFloat(a.dtype()) && !alpha.equals(1))
      return fma(b, -ctx.cast(alpha, b.dtype()), a);
    return a - scaled(ctx, b, alpha);
  };
  return pointwise(ctx, Promotion::Common, body, self, other);
}

Tensor subtractFrom(OpContext &ctx, const TensorOrNumber &subtrahend, const TensorOrNumber &minuend,
                    const Number &alpha) {
  return subtract(ctx, minuend, subtrahend, alpha);
}

/// On CUDA, PyTorch divides by a number by multiplying with its reciprocal.
Tensor trueDivide(OpContext &ctx, const TensorOrNumber &self, const TensorOrNumber &other) {
  auto body = [&](Tensor a, Tensor b) {
    const Number *divisor = other.number();
    if (!divisor || divisor->isSymbolic())
      return a / b;
    double number = divisor->toDouble();
    Tensor quotient = a * (1 / number);
    if (auto op = quotient.value().getDefiningOp<prim::MulOp>();
        op && number >= 1 && number < 0x1p53 && number == std::floor(number))
      prim::divisorAttribute.set(op, ctx.builder().getI64IntegerAttr(static_cast<int64_t>(number)));
    return quotient;
  };
  return pointwise(ctx, Promotion::ToFloat, body, self, other);
}

/// Where rounding a quotient down differs from rounding it towards zero.
Tensor signsDisagree(Tensor remainder, Tensor divisor) {
  return notEqual(remainder, 0) & ((remainder < 0) ^ (divisor < 0));
}

Tensor floorRemainder(Tensor a, Tensor b) {
  Tensor remainder = rem(a, b);
  return select(signsDisagree(remainder, b), remainder + b, remainder);
}

Tensor floorDivide(Tensor a, Tensor b) {
  if (prim::isKnownNonNegative(a.value()) && prim::isKnownNonNegative(b.value()))
    return a / b;
  Tensor remainder = rem(a, b);
  Tensor borrow = convert(signsDisagree(remainder, b), a.dtype());
  if (!isFloat(a.dtype()))
    return a / b - borrow;
  // floor(a / b) would be one too high where the quotient rounds up to an integer.
  Tensor nearlyWhole = (a - remainder) / b - borrow;
  Tensor whole = floor(nearlyWhole);
  whole = select(nearlyWhole - whole > 0.5, whole + 1, whole);
  Tensor quotient = a / b;
  return detach(select(equal(b, 0), quotient, select(equal(whole, 0), quotient * 0, whole)));
}

Tensor divideAndRound(OpContext &ctx, const TensorOrNumber &self, const TensorOrNumber &other,
                      std::optional<llvm::StringRef> mode) {
  if (!mode)
    return trueDivide(ctx, self, other);
  if (*mode == "floor")
    return pointwise(ctx, Promotion::Common, floorDivide, self, other);
  require(*mode == "trunc", "rounding_mode must be None, 'trunc' or 'floor', not '", mode->str(),
          "'");
  auto body = [](Tensor a, Tensor b) { return isFloat(a.dtype()) ? trunc(a / b) : a / b; };
  return pointwise(ctx, Promotion::Common, body, self, other);
}

Tensor naturalPower(Tensor base, int64_t exponent) {
  if (exponent < 2)
    return exponent == 1 ? base : fullLike(base, 1);
  Tensor root = naturalPower(base, exponent / 2);
  return exponent % 2 ? root * root * base : root * root;
}

Tensor integerPower(Tensor base, Tensor exponent) {
  Tensor result = fullLike(base, 1);
  Tensor square = base;
  int64_t bits = 8 * byteWidth(base.dtype()) - (isUnsigned(base.dtype()) ? 0 : 1);
  for (int64_t bit = 0; bit < bits; ++bit) {
    result = select(isNonzero(exponent & (int64_t{1} << bit)), result * square, result);
    square = square * square;
  }
  // The low bit already gives the negative powers of 1 and -1; all others round to 0.
  return select((exponent < 0) & notEqual(abs(base), 1), 0, result);
}

/// The exponents for which PyTorch avoids the general power function.
Tensor specialPower(Tensor x, double exponent) {
  if (exponent == 0 || exponent == 1 || exponent == 2 || exponent == 3)
    return naturalPower(x, static_cast<int64_t>(exponent));
  if (exponent == -1 || exponent == -2)
    return 1 / naturalPower(x, static_cast<int64_t>(-exponent));
  if (exponent == 0.5 || exponent == -0.5)
    return exponent > 0 ? sqrt(x) : rsqrt(x);
  return {};
}

Tensor power(OpContext &ctx, const TensorOrNumber &self, const TensorOrNumber &exponent) {
  DType common = commonType(ctx, Promotion::Common, {self, exponent});
  require(common != DType::Bool, "a bool cannot be raised to a bool");
  const Number *number = exponent.number();
  bool isKnown = number && !number->isSymbolic();
  auto body = [&](Tensor x, Tensor y) {
    if (isFloat(common)) {
      Tensor special = isKnown ? specialPower(x, number->toDouble()) : Tensor();
      return special ? special : pow(x, y);
    }
    if (!isKnown)
      return integerPower(x, y);
    require(number->toInteger() >= 0, "integers cannot be raised to a negative power");
    return naturalPower(x, number->toInteger());
  };
  return pointwise(ctx, Promotion::Common, body, ctx.cast(self, common),
                   ctx.cast(exponent, common));
}

/// Starts from the nearer end, so that a weight of 1 gives exactly `end`.
Tensor lerp(OpContext &ctx, Tensor self, Tensor end, const TensorOrNumber &weight) {
  auto body = [](Tensor a, Tensor b, Tensor w) {
    Tensor nearStart = abs(widenFloat(w)) < 0.5;
    return fma(select(nearStart, w, w - 1), b - a, select(nearStart, a, b));
  };
  return pointwise(ctx, Promotion::Common, body, self, end, weight);
}

/// self + value * combine(tensor1, tensor2)
auto addCombination(Tensor (*combine)(Tensor, Tensor)) {
  return [=](OpContext &ctx, Tensor self, Tensor tensor1, Tensor tensor2, const Number &value) {
    auto body = [&](Tensor a, Tensor b, Tensor c) { return a + scaled(ctx, combine(b, c), value); };
    return pointwise(ctx, Promotion::Common, body, self, tensor1, tensor2);
  };
}

Tensor logAddExp(Tensor a, Tensor b) {
  Tensor sameInfinity = isInfinite(a) & equal(a, b);
  // A tie goes to one side, as in negativeMagnitude. Only equal infinities share the gradient.
  Tensor larger = select(sameInfinity, maximum(a, b), select(a < b, b, a));
  return larger + log1p(exp(negativeMagnitude(select(sameInfinity, 0, a - b))));
}

Tensor unlessNan(Tensor both, Tensor a, Tensor b) {
  return select(isNan(b), a, select(isNan(a), b, both));
}

} // namespace

void addArithmetic(OpTable &ops) {
  using enum Promotion;
  llvm::StringRef withAlpha = "(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor";
  addEach(ops, {"add.Tensor", "add.Scalar"}, withAlpha, add);
  addEach(ops, {"sub.Tensor", "sub.Scalar", "subtract.Tensor", "subtract.Scalar"}, withAlpha,
          subtract);
  addEach(ops, {"rsub.Tensor", "rsub.Scalar"}, withAlpha, subtractFrom);
  addBinary(ops, {"mul.Tensor", "mul.Scalar", "multiply.Tensor", "multiply.Scalar"}, Common, times);

  addEach(ops,
          {"div.Tensor", "div.Scalar", "divide.Tensor", "divide.Scalar", "true_divide.Tensor",
           "true_divide.Scalar"},
          "(Tensor self, Tensor other) -> Tensor", trueDivide);
  addEach(ops, {"div.Tensor_mode", "div.Scalar_mode", "divide.Tensor_mode", "divide.Scalar_mode"},
          "(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor", divideAndRound);
  addBinary(ops, {"floor_divide", "floor_divide.Scalar"}, Common, floorDivide);
  addRoundingBinary(ops, {"remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor"},
                    floorRemainder);
  addRoundingBinary(ops, {"fmod.Tensor", "fmod.Scalar"},
                    [](Tensor a, Tensor b) { return rem(a, b); });

  addEach(ops, {"pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar"},
          "(Tensor self, Tensor exponent) -> Tensor", power);
  ops.add("aten::square(Tensor self) -> Tensor",
          [](OpContext &ctx, Tensor self) { return power(ctx, self, 2); });

  addBinary(ops, {"maximum", "max.other"}, Common,
            [](Tensor a, Tensor b) { return maximum(a, b); });
  addBinary(ops, {"minimum", "min.other"}, Common,
            [](Tensor a, Tensor b) { return minimum(a, b); });
  addBinary(ops, {"fmax"}, Common,
            [](Tensor a, Tensor b) { return unlessNan(maximum(a, b), a, b); });
  addBinary(ops, {"fmin"}, Common,
            [](Tensor a, Tensor b) { return unlessNan(minimum(a, b), a, b); });

  addBinary(ops, {"atan2", "arctan2"}, ToFloat, [](Tensor y, Tensor x) { return atan2(y, x); });
  addBinary(ops, {"xlogy.Tensor", "xlogy.Scalar_Self", "xlogy.Scalar_Other"}, ToFloat, timesLog);
  addBinary(ops, {"logaddexp"}, ToFloat, logAddExp);
  addEach(ops, {"lerp.Tensor", "lerp.Scalar"}, "(Tensor self, Tensor end, Tensor weight) -> Tensor",
          lerp);
  ops.add("aten::addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
          addCombination(times));
  ops.add("aten::addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
          addCombination([](Tensor a, Tensor b) { return widenFloat(a) / b; }));
}

} // namespace tcc::ops
