#include "tcc/Symbolic/Ratio.h"

#include "tcc/Symbolic/Relations.h"

#include "llvm/Support/MathExtras.h"

#include <cmath>

namespace tcc {
namespace {

/// Sizes leave at least this many of a double's 53 bits for a fraction.
constexpr int64_t finest = 1 << 12;

bool isExactDenominator(const Expr &e) {
  return e.isConstant() && e.constantTerm() <= finest && llvm::isPowerOf2_64(e.constantTerm());
}

std::optional<Ratio> exactly(const Expr &numerator, const Expr &denominator) {
  return isExactDenominator(denominator) ? std::optional(Ratio{numerator, denominator})
                                         : std::nullopt;
}

} // namespace

std::optional<Ratio> Ratio::of(double value) {
  for (int64_t denominator = 1; denominator <= finest; denominator *= 2) {
    double scaled = value * static_cast<double>(denominator);
    if (scaled == std::trunc(scaled) && std::abs(scaled) < 0x1p31)
      return Ratio{static_cast<int64_t>(scaled), denominator};
  }
  return std::nullopt;
}

Expr Ratio::trunc() const {
  return floorDiv(max(numerator, 0), denominator) - floorDiv(max(-numerator, 0), denominator);
}

Expr Ratio::round() const {
  Expr raised = 2 * numerator + denominator, twice = 2 * denominator;
  Expr nearest = floorDiv(raised, twice);
  return nearest - isEqual(mod(raised, twice), 0) * mod(nearest, 2);
}

Expr Ratio::compare(const Ratio &other) const {
  return numerator * other.denominator - other.numerator * denominator;
}

std::optional<Ratio> Ratio::plus(const Ratio &other) const {
  if (isRounded || other.isRounded)
    return std::nullopt;
  return exactly(compare(-other), denominator * other.denominator);
}

std::optional<Ratio> Ratio::times(const Ratio &other) const {
  if (isRounded || other.isRounded)
    return std::nullopt;
  return exactly(numerator * other.numerator, denominator * other.denominator);
}

std::optional<Ratio> Ratio::over(const Ratio &other) const {
  if (isRounded || other.isRounded || other.numerator == 0)
    return std::nullopt;
  if (provablyLess(other.numerator, 0))
    return (-*this).over(-other);
  if (!provablyLessOrEqual(0, other.numerator))
    return std::nullopt;
  Expr divisor = denominator * other.numerator;
  return Ratio{numerator * other.denominator, divisor, !isExactDenominator(divisor)};
}

} // namespace tcc
