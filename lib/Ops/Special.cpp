// The error function's relatives, and other special functions with short definitions.
#include "Special.h"
#include "Families.h"

#include <numbers>

namespace tcc::ops {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

Tensor erfComplement(Tensor x) {
  return withSlope(libdevice("erfc", x), x, -2 * inv_sqrtpi * exp(-(x * x)));
}

Tensor scaledErfComplement(Tensor x) {
  Tensor y = libdevice("erfcx", x);
  return withSlope(y, x, fma(2 * x, y, -2 * inv_sqrtpi));
}

Tensor inverseErf(Tensor x) {
  Tensor y = libdevice("erfinv", x);
  return withSlope(y, x, 0.5 / inv_sqrtpi * exp(y * y));
}

/// As in PyTorch, the far left tail cancels to zero.
Tensor normalCdf(Tensor x) { return (1 + erf(x * (1 / sqrt2))) * 0.5; }

Tensor inverseNormalCdf(Tensor x) {
  Tensor y = libdevice("normcdfinv", x);
  return withSlope(y, x, sqrt2 / inv_sqrtpi * exp(0.5 * y * y));
}

Tensor logNormalCdf(Tensor x) {
  Tensor t = x * (1 / sqrt2);
  Tensor tail = libdevice("erfcx", -t);
  Tensor y = select(x < -1, log(0.5 * tail) - t * t, log1p(-0.5 * libdevice("erfc", t)));
  return withSlope(y, x, sqrt2 * inv_sqrtpi / tail);
}

Tensor sinc(Tensor x) {
  Tensor angle = x * pi;
  Tensor y = select(equal(x, 0), 1, libdevice("sinpi", x) / angle);
  // The closed form of the slope cancels near zero.
  Tensor series = polynomial(angle * angle, {-1.0 / 3, 1.0 / 30, -1.0 / 840, 1.0 / 45360});
  Tensor slope = select(abs(x) < 0.03, pi * angle * series, (libdevice("cospi", x) - y) / x);
  return withSlope(y, x, slope);
}

Tensor entropy(Tensor x) {
  Tensor y = select(x < 0, -infinity, select(equal(x, 0), 0, -x * log(x)));
  return withSlope(y, x, -1 - log(x));
}

Tensor timesLog1p(Tensor x, Tensor y) { return timesLogarithm(x, y + 1, log1p(y)); }

Tensor logAddExp2(Tensor a, Tensor b) {
  Tensor gap = select(isInfinite(a) & equal(a, b), 0, abs(a - b));
  Tensor value = fma(log1p(libdevice("exp2", -gap)), std::numbers::log2e, maximum(a, b));
  auto share = [](Tensor lead) { return 1 / (1 + libdevice("exp2", -lead)); };
  return withSlopes(value, a, share(a - b), b, share(b - a));
}

Tensor hypotenuse(Tensor a, Tensor b) {
  Tensor length = prim::special("hypot", {a, b});
  return withSlopes(length, a, a / length, b, b / length);
}

Tensor angleOfReal(Tensor x) {
  return detach(select(isNan(x), x, select(x < 0, pi, fullLike(x, 0))));
}

Tensor heaviside(Tensor x, Tensor atZero) {
  return detach(select(equal(x, 0), atZero, convert(x > 0, x.dtype())));
}

Tensor doublePower(OpContext &ctx, const TensorOrNumber &self, const TensorOrNumber &exponent) {
  Tensor base = ctx.cast(self, DType::F64);
  return pow(base, ctx.cast(exponent, DType::F64));
}

/// Euclid's algorithm is slowest on Fibonacci numbers, which take 1.44 steps for each bit.
Tensor greatestCommonDivisor(Tensor a, Tensor b) {
  require(isInteger(a.dtype()), "expected integers, but got ", nameOf(a.dtype()));
  for (int64_t step = 0; step < 12 * byteWidth(a.dtype()) + 2; ++step) {
    Tensor done = equal(b, 0);
    Tensor remainder = rem(a, select(done, 1, b));
    a = select(done, a, b);
    b = remainder;
  }
  return abs(a);
}

Tensor leastCommonMultiple(Tensor a, Tensor b) {
  Tensor divisor = greatestCommonDivisor(a, b);
  return abs(a / select(equal(divisor, 0), 1, divisor) * b);
}

} // namespace

void addSpecial(OpTable &ops) {
  using enum Promotion;
  addUnary(ops, {"erfc", "special_erfc"}, ToFloat, erfComplement);
  addUnary(ops, {"special_erfcx"}, ToFloat, scaledErfComplement);
  addUnary(ops, {"erfinv", "special_erfinv"}, ToFloat, inverseErf);
  addUnary(ops, {"special_ndtr"}, ToFloat, normalCdf);
  addUnary(ops, {"special_ndtri"}, ToFloat, inverseNormalCdf);
  addUnary(ops, {"special_log_ndtr"}, ToFloat, logNormalCdf);
  addUnary(ops, {"sinc", "special_sinc"}, ToFloat, sinc);
  addUnary(ops, {"special_entr"}, ToFloat, entropy);
  addBinary(ops, {"special_xlogy", "special_xlogy.self_scalar", "special_xlogy.other_scalar"},
            ToFloat, timesLog);
  addBinary(ops, {"special_xlog1py", "special_xlog1py.self_scalar", "special_xlog1py.other_scalar"},
            ToFloat, timesLog1p);
  addBinary(ops, {"logaddexp2"}, ToFloat, logAddExp2);
  addBinary(ops, {"hypot"}, ToFloat, hypotenuse);
  addUnary(ops, {"angle"}, ToFloat, angleOfReal);
  addUnary(ops, {"isreal"}, ToBool,
           [](Tensor x) { return x.builder().constant(1, DType::Bool, x.sizes()); });
  ops.add("aten::heaviside(Tensor self, Tensor values) -> Tensor",
          [](OpContext &ctx, Tensor self, Tensor values) {
            return pointwise(ctx, Common, heaviside, self, values);
          });
  addEach(ops, {"float_power.Tensor_Tensor", "float_power.Tensor_Scalar", "float_power.Scalar"},
          "(Tensor self, Tensor exponent) -> Tensor", doublePower);
  addBinary(ops, {"gcd"}, Common, greatestCommonDivisor);
  addBinary(ops, {"lcm"}, Common, leastCommonMultiple);
}

} // namespace tcc::ops
