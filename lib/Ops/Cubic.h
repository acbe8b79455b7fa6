#pragma once

#include "tcc/Ops/Argument.h"

namespace tcc::ops {

/// Keys' cubic kernel at a distance from 0 to 2. It has this `slope` at 1, which ends the near
/// part.
inline Tensor cubicWeight(Tensor distance, Tensor isNear, double slope) {
  Tensor near = fma(fma(distance, slope + 2, -(slope + 3)) * distance, distance, 1);
  Tensor far = fma(fma(distance - 5, distance, 8), distance, -4) * slope;
  return select(isNear, near, far);
}

/// The weight of the pixel at `offset`, from -1 to 2, for a point `fraction` past pixel 0.
inline Tensor bicubicWeight(Tensor offset, Tensor fraction) {
  Tensor distance = select(offset > 0, offset - fraction, fraction - offset);
  return cubicWeight(distance, (offset >= 0) & (offset <= 1), -0.75);
}

} // namespace tcc::ops
