#pragma once

#include "Lanes.h"
#include "tcc/Support/DType.h"

namespace tcc::emit {

/// Converts between f32 and the bits of f16 or of a float8 type, which it holds in an i32. It is
/// for hardware that has no instruction for that.
class NarrowFloat {
public:
  explicit NarrowFloat(mlir::Type type);

  Lanes decode(Lanes bits) const;
  Lanes encode(Lanes x) const { return finish(x, roundMagnitude(x)); }

  /// To nearest even, and at most the largest finite number, as a GPU rounds to float8.
  Lanes roundMagnitude(Lanes x) const;
  /// PyTorch keeps the sign of a NaN, and lets a type that has an infinity overflow.
  Lanes finish(Lanes x, Lanes magnitude) const;

private:
  DType dtype;
  bool hasInfinity;
  int width, fraction, bias;
  uint32_t sign, nan;
  /// The least magnitude that is not finite.
  uint32_t firstSpecial;
};

} // namespace tcc::emit
