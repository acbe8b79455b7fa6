// What the families of special functions share.
#pragma once

#include "Pointwise.h"
#include "prim/CustomVjp.h"

namespace tcc::ops {

/// Where each derivative is another special function, this many are built.
inline constexpr int mostDerivatives = 2;

/// The value of the last derivative that is built.
inline Tensor lastDerivative(Tensor value) {
  return withoutDerivative(value, "tcc has only the first two derivatives of this function");
}

/// An elementwise function of two tensors with the same sizes. `derivatives` is given its result.
inline Tensor withDerivatives(Tensor a, Tensor b, llvm::function_ref<Tensor()> value,
                              llvm::function_ref<std::pair<Tensor, Tensor>(Tensor)> derivatives) {
  auto backward = [&](const Tensors &y, const Tensors &g) {
    auto [inA, inB] = derivatives(y[0]);
    return Tensors{g[0] * inA, g[0] * inB};
  };
  return prim::customVjp({a, b}, [&] { return Tensors{value()}; }, backward).front();
}

using Special = prim::SpecialFunction;
inline Tensor special(Special function, Tensor x) { return prim::special(function, {x}); }

/// The coefficients start with the constant term.
inline Tensor polynomial(Tensor x, llvm::ArrayRef<double> coefficients) {
  Tensor result = fullLike(x, coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    result = fma(result, x, coefficient);
  return result;
}

/// The modified Bessel function of the first kind, of order 0 or 1, times exp(-|x|).
Tensor scaledBesselI(int order, Tensor x);

} // namespace tcc::ops
