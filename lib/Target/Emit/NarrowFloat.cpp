#include "NarrowFloat.h"

#include <cmath>

using namespace mlir;

namespace tcc::emit {

static constexpr int f32Fraction = 23, f32Bias = 127;
static constexpr uint32_t f32Infinity = 0x7f800000;

NarrowFloat::NarrowFloat(Type type)
    : dtype(type.isF16()                ? DType::F16
            : isa<Float8E5M2Type>(type) ? DType::F8E5M2
                                        : DType::F8E4M3),
      hasInfinity(dtype != DType::F8E4M3), width(static_cast<int>(type.getIntOrFloatBitWidth())),
      fraction(significantBits(dtype) - 1), bias((1 << (width - 2 - fraction)) - 1),
      sign(1U << (width - 1)), nan(sign - 1),
      firstSpecial(hasInfinity ? nan >> fraction << fraction : nan) {}

Lanes NarrowFloat::decode(Lanes bits) const {
  Lanes magnitude = bits & nan;
  // With the fractions aligned, only the biases differ. That holds for subnormals too.
  Lanes aligned = magnitude << (f32Fraction - fraction);
  Lanes finite = (aligned.asFloat() * std::ldexp(1, f32Bias - bias)).bits();
  Lanes isSpecial = magnitude >= firstSpecial;
  Lanes positive = select(isSpecial, aligned | f32Infinity, finite);
  return (positive | (bits & sign) << (32 - width)).asFloat();
}

Lanes NarrowFloat::roundMagnitude(Lanes x) const {
  int dropped = f32Fraction - fraction;
  Lanes magnitude = abs(x).apply<arith::MinNumFOp>(largestFinite(dtype));
  Lanes bits = magnitude.bits(), odd = bits >> dropped & 1;
  uint32_t rebiasAndRound = (1U << (dropped - 1)) - 1 - ((f32Bias - bias) << f32Fraction);
  Lanes normal = (bits + rebiasAndRound + odd) >> dropped;
  // The last bit of this number is worth one subnormal step, so adding it does the rounding.
  Lanes anchor = x.like(std::ldexp(1, dropped + 1 - bias)), ofAnchor = anchor.bits();
  Lanes subnormal = (magnitude + anchor).bits() - ofAnchor;
  Lanes rounded = select(magnitude < std::ldexp(1, 1 - bias), subnormal, normal);
  return select(x.isNan(), nan, rounded);
}

Lanes NarrowFloat::finish(Lanes x, Lanes magnitude) const {
  double halfwayToInfinity = (largestFinite(dtype) + std::ldexp(1, bias + 1)) / 2;
  if (hasInfinity)
    magnitude = select(abs(x) >= halfwayToInfinity, firstSpecial, magnitude);
  return magnitude | (x.bits() >> (32 - width) & sign);
}

} // namespace tcc::emit
