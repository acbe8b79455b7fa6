// The Python floats that lead from sizes back to a size, as in `math.floor(n * 1.5)`.
#pragma once

#include "tcc/Symbolic/Expr.h"

namespace tcc {

/// A float as a quotient of integers. Whatever would depend on how doubles round gives nothing.
struct Ratio {
  Expr numerator;
  /// Never negative.
  Expr denominator = 1;
  /// The float is only the nearest to the quotient. It still compares, and rounds to an integer, as
  /// the quotient does.
  bool isRounded = false;
  /// It is a size times a rounded constant, as in `n * 0.8`. That is not even the nearest, so it
  /// compares as the quotient does only with floats that are not rounded.
  bool isRoundedTwice = false;

  /// A constant with a denominator of at most 4096, within a relative `tolerance` of `value`.
  static std::optional<Ratio> of(double value, double tolerance = 0);

  Ratio operator-() const { return {-numerator, denominator, isRounded, isRoundedTwice}; }
  Expr floor() const { return floorDiv(numerator, denominator); }
  Expr ceil() const { return ceilDiv(numerator, denominator); }
  Expr trunc() const;
  /// Halves go to the even neighbour.
  Expr round() const;
  bool isComparableWith(const Ratio &other) const {
    return !(isRoundedTwice && other.isRounded) && !(isRounded && other.isRoundedTwice);
  }
  /// An integer with the sign of `*this - other`. Throws tcc::Error unless they are comparable.
  Expr compare(const Ratio &other) const;

  std::optional<Ratio> plus(const Ratio &other) const;
  std::optional<Ratio> times(const Ratio &other) const;
  std::optional<Ratio> over(const Ratio &other) const;
};

} // namespace tcc
