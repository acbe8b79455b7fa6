// Mathematical functions of one tensor.
#include "Families.h"
#include "Special.h"

#include <cmath>
#include <numbers>

namespace tcc::ops {
namespace {

template <Tensor (*Round)(Tensor)> Tensor roundFloats(Tensor x) {
  return isFloat(x.dtype()) ? Round(x) : x;
}

Tensor roundToDecimals(Tensor self, int64_t decimals) {
  Tensor x = widenFloat(self);
  double unit = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return convert(decimals < 0 ? roundToEven(x / unit) * unit : roundToEven(x * unit) / unit,
                 self.dtype());
}

/// sqrt(1 - x^2), without cancellation near 1.
Tensor otherLeg(Tensor x) { return sqrt((1 - x) * (1 + x)); }

Tensor arcSine(Tensor x) {
  return withDerivative(
      x, [&] { return atan2(x, otherLeg(x)); }, [&](Tensor) { return 1 / otherLeg(x); });
}

Tensor arcCosine(Tensor x) {
  return withDerivative(
      x, [&] { return atan2(otherLeg(x), x); }, [&](Tensor) { return -1 / otherLeg(x); });
}

/// Extends `f` from x >= 0. Unlike sign(x) * f(abs(x)), it keeps the slope at zero.
template <Tensor (*F)(Tensor)> Tensor oddFunction(Tensor x) {
  Tensor flip = select(x < 0, -1, fullLike(x, 1));
  return F(x * flip) * flip;
}

/// exp(x) / 2, which is finite a little longer than exp(x).
Tensor halfExp(Tensor x) {
  Tensor root = exp(x * 0.5);
  return root * 0.5 * root;
}

Tensor hyperbolicCosine(Tensor x) { return halfExp(x) + halfExp(-x); }

Tensor hyperbolicSine(Tensor x) {
  auto nearZero = [](Tensor y) { return (expm1(y) - expm1(-y)) * 0.5; };
  return applyWhere(abs(x) < 1, nearZero, x, 0, halfExp(x) - halfExp(-x));
}

/// Both inverse hyperbolic functions are log(2x) to the last bit long before x^2 overflows.
Tensor logOfTwiceIfHuge(Tensor x, llvm::function_ref<Tensor(Tensor)> otherwise) {
  Tensor huge = x > 1e9;
  return applyWhere(~huge, otherwise, x, 2, log(select(huge, x, 1)) + std::numbers::ln2);
}

Tensor areaSine(Tensor x) {
  return logOfTwiceIfHuge(x, [](Tensor y) { return log1p(y + y * y / (1 + sqrt(fma(y, y, 1)))); });
}

Tensor areaCosine(Tensor x) {
  auto moderate = [](Tensor y) { return log1p(y - 1 + sqrt(y - 1) * sqrt(y + 1)); };
  return withDerivative(
      x, [&] { return logOfTwiceIfHuge(x, moderate); },
      [&](Tensor) { return rsqrt(fma(x, x, -1)); });
}

Tensor logit(OpContext &ctx, Tensor self, std::optional<double> epsilon) {
  auto body = [&](Tensor x) {
    bool clamps = epsilon && *epsilon >= 0;
    Tensor low = x.builder().constant(clamps ? *epsilon : 0, x.dtype());
    Tensor p = clamps ? select(x < low, low, select(x > 1 - low, 1 - low, x)) : x;
    return withDerivative(
        x, [&] { return log(p / (1 - p)); },
        [&](Tensor) {
          auto slope = [](Tensor inside) { return 1 / (inside * (1 - inside)); };
          return applyWhere(~((x < low) | (x > 1 - low)), slope, x, 0.5, clamps ? 0 : notANumber);
        });
  };
  return pointwise(ctx, Promotion::ToFloat, body, self);
}

Tensor nanToNumber(Tensor x, std::optional<double> nan, std::optional<double> positive,
                   std::optional<double> negative) {
  if (!isFloat(x.dtype()))
    return x;
  double largest = largestFinite(x.dtype());
  Tensor result = select(isNan(x), nan.value_or(0), x);
  result = select(equal(x, infinity), positive.value_or(largest), result);
  return select(equal(x, -infinity), negative.value_or(-largest), result);
}

} // namespace

void addUnaryMaths(OpTable &ops) {
  using enum Promotion;
  addUnary(ops, {"neg", "negative"}, Common, [](Tensor x) { return -x; });
  addUnary(ops, {"abs", "absolute"}, Common, prim::abs);
  addUnary(ops, {"sign", "sgn"}, Common, prim::sign);
  addUnary(ops, {"floor"}, Common, roundFloats<prim::floor>);
  addUnary(ops, {"ceil"}, Common, roundFloats<prim::ceil>);
  addUnary(ops, {"trunc", "fix"}, Common, roundFloats<prim::trunc>);
  addUnary(ops, {"round"}, Common, roundFloats<prim::roundToEven>);
  ops.add("aten::round.decimals(Tensor self, *, int decimals) -> Tensor", roundToDecimals);
  ops.add("aten::special_round(Tensor self, *, int decimals=0) -> Tensor",
          [](Tensor x, int64_t decimals) {
            return decimals == 0 && !isFloat(x.dtype()) ? x : roundToDecimals(x, decimals);
          });
  addUnary(ops, {"frac"}, Common, [](Tensor x) { return x - trunc(x); });

  addUnary(ops, {"reciprocal"}, ToFloat, [](Tensor x) { return 1 / x; });
  addUnary(ops, {"sqrt"}, ToFloat, prim::sqrt);
  addUnary(ops, {"rsqrt"}, ToFloat, prim::rsqrt);
  addUnary(ops, {"exp"}, ToFloat, prim::exp);
  addUnary(ops, {"exp2", "special_exp2"}, ToFloat, [](Tensor x) { return prim::pow(2, x); });
  addUnary(ops, {"expm1", "special_expm1"}, ToFloat, prim::expm1);
  addUnary(ops, {"log"}, ToFloat, prim::log);
  addUnary(ops, {"log2"}, ToFloat, prim::log2);
  addUnary(ops, {"log10"}, ToFloat, prim::log10);
  addUnary(ops, {"log1p", "special_log1p"}, ToFloat, prim::log1p);
  addUnary(ops, {"erf", "special_erf"}, ToFloat, prim::erf);
  addEach(ops, {"logit", "special_logit"}, "(Tensor self, float? eps=None) -> Tensor", logit);

  addUnary(ops, {"sin"}, ToFloat, prim::sin);
  addUnary(ops, {"cos"}, ToFloat, prim::cos);
  addUnary(ops, {"tan"}, ToFloat, prim::tan);
  addUnary(ops, {"asin", "arcsin"}, ToFloat, arcSine);
  addUnary(ops, {"acos", "arccos"}, ToFloat, arcCosine);
  addUnary(ops, {"atan", "arctan"}, ToFloat, [](Tensor x) { return atan2(x, 1); });
  addUnary(ops, {"deg2rad"}, ToFloat, [](Tensor x) { return x * (std::numbers::pi / 180); });
  addUnary(ops, {"rad2deg"}, ToFloat, [](Tensor x) { return x * (180 / std::numbers::pi); });

  addUnary(ops, {"sinh"}, ToFloat, hyperbolicSine);
  addUnary(ops, {"cosh"}, ToFloat, hyperbolicCosine);
  addUnary(ops, {"tanh"}, ToFloat, prim::tanh);
  addUnary(ops, {"asinh", "arcsinh"}, ToFloat, oddFunction<areaSine>);
  addUnary(ops, {"acosh", "arccosh"}, ToFloat, areaCosine);
  addUnary(ops, {"atanh", "arctanh"}, ToFloat,
           [](Tensor x) { return (log1p(x) - log1p(-x)) * 0.5; });

  ops.add("aten::nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None) "
          "-> Tensor",
          nanToNumber);
}

} // namespace tcc::ops
