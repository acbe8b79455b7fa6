// The error function's relatives, and other special functions with short definitions.
#include "Special.h"
#include "Families.h"

#include <numbers>

namespace tcc::ops {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

Tensor specialWith(Special function, Tensor x, llvm::function_ref<Tensor(Tensor)> derivative) {
  return withDerivative(x, [&] { return special(function, x); }, derivative);
}

Tensor erfComplement(Tensor x) {
  return specialWith(Special::Erfc, x, [&](Tensor) { return -2 * inv_sqrtpi * exp(-(x * x)); });
}

Tensor scaledErfComplement(Tensor x) {
  return specialWith(Special::Erfcx, x, [&](Tensor y) { return fma(2 * x, y, -2 * inv_sqrtpi); });
}

Tensor inverseErf(Tensor x) {
  return specialWith(Special::Erfinv, x, [](Tensor y) { return 0.5 / inv_sqrtpi * exp(y * y); });
}

/// As in PyTorch, the far left tail cancels to zero.
Tensor normalCdf(Tensor x) { return (1 + erf(x * (1 / sqrt2))) * 0.5; }

Tensor inverseNormalCdf(Tensor x) {
  return specialWith(Special::Ndtri, x,
                     [](Tensor y) { return sqrt2 / inv_sqrtpi * exp(0.5 * y * y); });
}

Tensor logNormalCdf(Tensor x) {
  Tensor t = x * (1 / sqrt2);
  Tensor tail = special(Special::Erfcx, -t);
  auto value = [&] {
    return select(x < -1, log(0.5 * tail) - t * t, log1p(-0.5 * special(Special::Erfc, t)));
  };
  return withDerivative(x, value, [&](Tensor) {
    return withDerivative(
        x, [&] { return sqrt2 * inv_sqrtpi / tail; },
        [&](Tensor slope) { return -slope * (x + slope); });
  });
}

Tensor sinc(Tensor x) {
  Tensor angle = x * pi;
  auto value = [&] { return select(equal(x, 0), 1, special(Special::Sinpi, x) / angle); };
  return withDerivative(x, value, [&](Tensor y) {
    Tensor cosine = specialWith(Special::Cospi, x, [&](Tensor) { return -pi * sin(angle); });
    // The closed form of the slope cancels near zero.
    Tensor series = polynomial(angle * angle, {-1.0 / 3, 1.0 / 30, -1.0 / 840, 1.0 / 45360});
    auto closed = [&](Tensor divisor) { return (cosine - y) / divisor; };
    return applyWhere(~(abs(x) < 0.03), closed, x, 1, pi * angle * series);
  });
}

Tensor entropy(Tensor x) {
  auto value = [&] { return select(x < 0, -infinity, select(equal(x, 0), 0, -x * log(x))); };
  return withDerivative(x, value, [&](Tensor) { return -1 - log(x); });
}

Tensor timesLog1p(Tensor x, Tensor y) { return timesLogarithm(x, y + 1, log1p(y)); }

Tensor logAddExp2(Tensor a, Tensor b) {
  broadcastBoth(a, b);
  auto value = [&] {
    Tensor gap = select(isInfinite(a) & equal(a, b), 0, abs(a - b));
    return fma(log1p(special(Special::Exp2, -gap)), std::numbers::log2e, maximum(a, b));
  };
  auto share = [](Tensor lead) {
    return withDerivative(
        lead, [&] { return 1 / (1 + special(Special::Exp2, -lead)); },
        [](Tensor y) { return std::numbers::ln2 * y * (1 - y); });
  };
  return withDerivatives(a, b, value,
                         [&](Tensor) { return std::pair{share(a - b), share(b - a)}; });
}

Tensor hypotenuse(Tensor a, Tensor b) {
  broadcastBoth(a, b);
  return withDerivatives(
      a, b, [&] { return prim::special(Special::Hypot, {a, b}); },
      [&](Tensor length) { return std::pair{a / length, b / length}; });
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
