// Statements about sizes. A truth is an Expr that is 1 where the statement holds and 0 elsewhere,
// so the constant 1 is a proof. `min` joins truths with "and", `max` with "or", and `1 - x`
// negates.
#pragma once

#include "tcc/Symbolic/Expr.h"

namespace tcc {

Expr isAtMost(const Expr &a, const Expr &b);
inline Expr isLess(const Expr &a, const Expr &b) { return isAtMost(a + 1, b); }
Expr isDifferent(const Expr &a, const Expr &b);
inline Expr isEqual(const Expr &a, const Expr &b) { return 1 - isDifferent(a, b); }

/// scale * symbol + offset
struct Linear {
  AtomRef symbol;
  int64_t scale;
  int64_t offset;
};
std::optional<Linear> asLinear(const Expr &e);

/// Throws tcc::Error unless the exponent is a small constant that is not negative.
Expr power(const Expr &base, const Expr &exponent);

/// Python's `a & b` and `a | b`. They throw tcc::Error unless one side is a constant.
Expr bitwiseAnd(const Expr &a, const Expr &b);
inline Expr bitwiseOr(const Expr &a, const Expr &b) { return a + b - bitwiseAnd(a, b); }

} // namespace tcc
