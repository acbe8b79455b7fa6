// What the families of special functions share.
#pragma once

#include "Pointwise.h"

namespace tcc::ops {

/// `value`, whose derivative in `x` is `slope`.
inline Tensor withSlope(Tensor value, Tensor x, Tensor slope) {
  return redirect(value, x * detach(slope));
}

inline Tensor withSlopes(Tensor value, Tensor x, Tensor inX, Tensor y, Tensor inY) {
  return redirect(value, x * detach(inX) + y * detach(inY));
}

/// A function of libdevice; see prim.special.
inline Tensor libdevice(llvm::StringRef function, Tensor x) { return prim::special(function, {x}); }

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
