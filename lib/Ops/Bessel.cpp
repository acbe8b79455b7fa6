// Bessel functions. As in PyTorch, only i0, i1 and their scaled forms pass a gradient.
#include "Families.h"
#include "Special.h"

#include <cmath>
#include <numbers>

namespace tcc::ops {
namespace {

Tensor besselI(int order, Tensor x) {
  // PyTorch's formula gives NaN at the infinities.
  return select(isInfinite(x), notANumber, special(order == 0 ? Special::I0 : Special::I1, x));
}

/// The limit of i1(x) / x is a half, and so is that of the scaled function.
Tensor overArgument(Tensor i1, Tensor x) {
  return applyWhere(~(abs(x) < 1e-30), [&](Tensor divisor) { return i1 / divisor; }, x, 1, 0.5);
}

/// I0 or I1, times exp(-|x|) if it is `scaled`. The derivative of each is made of both.
Tensor differentiableBesselI(int order, bool scaled, Tensor x, int derivatives = mostDerivatives) {
  auto value = [&] { return scaled ? scaledBesselI(order, x) : besselI(order, x); };
  if (derivatives == 0)
    return lastDerivative(value());
  return withDerivative(x, value, [&](Tensor y) {
    Tensor slope = differentiableBesselI(1 - order, scaled, x, derivatives - 1);
    if (scaled)
      slope = slope - sign(x) * y;
    return order == 0 ? slope : slope - overArgument(y, x);
  });
}

/// K0(x) exp(x). Up to 2 it is the power series. Beyond, it is the trapezoid rule on the integral
/// of exp(-u^2) / sqrt(2x + u^2) over all u, which converges geometrically.
Tensor scaledK0(Tensor x) {
  Doubles coefficients{0};
  double harmonic = 0, factorial = 1;
  for (int k = 1; k <= 12; ++k) {
    harmonic += 1.0 / k;
    factorial *= k;
    coefficients.push_back(harmonic / (factorial * factorial));
  }
  Tensor series = polynomial(0.25 * x * x, coefficients) -
                  (log(0.5 * x) + std::numbers::egamma) * besselI(0, x);

  constexpr double step = 0.35;
  Tensor integral = step * rsqrt(2 * x);
  for (int k = 1; k <= 17; ++k) {
    double square = (k * step) * (k * step);
    integral = fma(rsqrt(2 * x + square), 2 * step * std::exp(-square), integral);
  }
  return detach(select(x <= 2, series * exp(x), integral));
}

/// From the Wronskian, I0 K1 + I1 K0 = 1 / x.
Tensor scaledK1(Tensor x) {
  Tensor value = (1 / x - scaledBesselI(1, x) * scaledK0(x)) / scaledBesselI(0, x);
  return detach(select(equal(x, 0), infinity, select(equal(x, infinity), 0, value)));
}

Tensor sphericalJ0(Tensor x) {
  return detach(select(equal(x, 0), 1, select(isInfinite(x), 0, sin(x) / x)));
}

} // namespace

Tensor scaledBesselI(int order, Tensor x) {
  // Hankel's expansion takes over well before the unscaled function overflows.
  Doubles coefficients{1};
  for (int k = 1; k <= 11; ++k)
    coefficients.push_back(coefficients.back() * ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k));
  Tensor size = abs(x);
  Tensor far = polynomial(1 / size, coefficients) * rsqrt(size) *
               (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  return select(size < 50, besselI(order, x) * exp(-size), order == 0 ? far : sign(x) * far);
}

void addBessel(OpTable &ops) {
  using enum Promotion;
  addUnary(ops, {"i0", "special_i0"}, ToFloat,
           [](Tensor x) { return differentiableBesselI(0, false, x); });
  addUnary(ops, {"special_i1"}, ToFloat,
           [](Tensor x) { return differentiableBesselI(1, false, x); });
  addUnary(ops, {"special_i0e"}, ToFloat,
           [](Tensor x) { return differentiableBesselI(0, true, x); });
  addUnary(ops, {"special_i1e"}, ToFloat,
           [](Tensor x) { return differentiableBesselI(1, true, x); });
  for (auto [name, function] : {std::pair("bessel_j0", Special::J0),
                                {"bessel_j1", Special::J1},
                                {"bessel_y0", Special::Y0},
                                {"bessel_y1", Special::Y1},
                                {"modified_bessel_i0", Special::I0},
                                {"modified_bessel_i1", Special::I1}})
    ops.add(concatenate("aten::special_", name, "(Tensor self) -> Tensor"),
            [function](OpContext &ctx, Tensor self) {
              return pointwise(
                  ctx, ToFloat, [&](Tensor x) { return special(function, detach(x)); }, self);
            });
  addUnary(ops, {"special_modified_bessel_k0"}, ToFloat,
           [](Tensor x) { return detach(scaledK0(x) * exp(-x)); });
  addUnary(ops, {"special_modified_bessel_k1"}, ToFloat,
           [](Tensor x) { return detach(scaledK1(x) * exp(-x)); });
  for (auto [name, body] : {std::pair("scaled_modified_bessel_k0", &scaledK0),
                            {"scaled_modified_bessel_k1", &scaledK1},
                            {"spherical_bessel_j0", &sphericalJ0}})
    ops.add(concatenate("aten::special_", name, "(Tensor x) -> Tensor"),
            [body](OpContext &ctx, Tensor x) { return pointwise(ctx, ToFloat, body, x); });
}

} // namespace tcc::ops
