#include "tcc/Symbolic/Ratio.h"

#include "tcc/Support/Error.h"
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

/// The truth that `size` times the double (p + excess) / q misses the exact product even where a
/// double holds that. It does where the factor's error, scaled up, is over half the spacing of
/// doubles: towards the end of each binade, as in 90 * 0.7 < 63.
Expr missesProduct(const Expr &size, double p, double q, double excess) {
  constexpr int lowestBinade = -12, highestBinade = 40, digits = 53;
  // Proofs look into neither a quotient nor a remainder, so many of those cost little.
  auto reaches = [&](double edge) {
    constexpr int64_t beyondSizes = int64_t{1} << 54;
    return floorDiv(size - std::llround(edge), beyondSizes) + 1;
  };
  Expr edgesPassed = 0;
  for (int binade = lowestBinade; binade <= highestBinade; ++binade) {
    double first = std::floor(std::ldexp(q, binade - digits) / std::abs(excess)) + 1;
    double end = std::ldexp(q, binade + 1) / p;
    // A power of two has the narrower spacing below it.
    double last = excess < 0 ? std::floor(end) : std::ceil(end) - 1;
    if (first <= last)
      edgesPassed = edgesPassed + reaches(first) + reaches(last + 1);
  }
  return mod(edgesPassed, 2);
}

/// `size` times a rounded constant. Where the double misses the exact product, the quotient moves
/// the same way, by less than its distance to any other float that is not rounded.
std::optional<Ratio> timesRoundedConstant(const Ratio &size, const Ratio &constant) {
  if (size.isRounded || size.denominator != 1 || !provablyLessOrEqual(0, size.numerator) ||
      constant.isRoundedTwice || !constant.numerator.isConstant() ||
      !constant.denominator.isConstant())
    return std::nullopt;
  int64_t p = constant.numerator.constantTerm(), q = constant.denominator.constantTerm();
  if (p <= 0 || q > finest)
    return std::nullopt;
  auto numerator = static_cast<double>(p), denominator = static_cast<double>(q);
  double excess = std::fma(numerator / denominator, denominator, -numerator);
  Expr misses = excess == 0 ? 0 : missesProduct(size.numerator, numerator, denominator, excess);
  int64_t steps = misses == 0 ? 1 : 2 * finest;
  return Ratio{size.numerator * p * steps + (excess < 0 ? -misses : misses), q * steps, true, true};
}

} // namespace

std::optional<Ratio> Ratio::of(double value, double tolerance) {
  for (int64_t denominator = 1; denominator <= finest; ++denominator) {
    double numerator = std::round(value * static_cast<double>(denominator));
    double nearest = numerator / static_cast<double>(denominator);
    if (std::abs(nearest - value) <= tolerance * std::abs(value) && std::abs(numerator) < 0x1p31)
      return Ratio{static_cast<int64_t>(numerator), denominator, !isExactDenominator(denominator)};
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
  require(isComparableWith(other), "it depends on how floats round");
  return numerator * other.denominator - other.numerator * denominator;
}

std::optional<Ratio> Ratio::plus(const Ratio &other) const {
  if (isRounded || other.isRounded)
    return std::nullopt;
  return exactly(compare(-other), denominator * other.denominator);
}

std::optional<Ratio> Ratio::times(const Ratio &other) const {
  if (isRounded || other.isRounded)
    return isRounded ? timesRoundedConstant(other, *this) : timesRoundedConstant(*this, other);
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
