#include "tcc/Symbolic/Relations.h"

#include "tcc/Support/Error.h"

namespace tcc {

Expr isAtMost(const Expr &a, const Expr &b) {
  if (provablyLessOrEqual(a, b))
    return 1;
  return provablyLess(b, a) ? 0 : min(max(b - a + 1, 0), 1);
}

Expr isDifferent(const Expr &a, const Expr &b) {
  if (provablyLess(a, b) || provablyLess(b, a))
    return 1;
  return min(max(max(a - b, b - a), 0), 1);
}

std::optional<Linear> asLinear(const Expr &e) {
  if (e.terms().size() != 1)
    return std::nullopt;
  const Term &term = e.terms().front();
  if (term.factors.size() != 1 || term.factors.front()->kind != Atom::Kind::Symbol)
    return std::nullopt;
  return Linear{term.factors.front(), term.coefficient, e.constantTerm()};
}

Expr power(const Expr &base, const Expr &exponent) {
  // A sum of several sizes has very many terms at a high power.
  int64_t most = base.isConstant() ? 63 : 8;
  require(exponent.isConstant() && exponent.constantTerm() >= 0 && exponent.constantTerm() <= most,
          "a size cannot be raised to the power ", exponent);
  Expr result = 1;
  for (int64_t done = 0; done < exponent.constantTerm(); ++done) {
    require(result.terms().size() * base.terms().size() <= 4096, "a size has too many terms");
    result = result * base;
  }
  return result;
}

Expr bitwiseAnd(const Expr &a, const Expr &b) {
  require(a.isConstant() || b.isConstant(),
          "the bits of two dynamic sizes cannot be combined; use // and %");
  const Expr &x = a.isConstant() ? b : a;
  int64_t mask = (a.isConstant() ? a : b).constantTerm();
  // A run of ones from bit i up to bit j keeps x mod 2^j - x mod 2^i.
  Expr kept = mask < 0 ? x : 0;
  for (int bit = 1; bit < 64; ++bit)
    if (int64_t edge = (mask >> (bit - 1) & 1) - (mask >> bit & 1); edge != 0)
      kept = kept + edge * mod(x, power(2, bit));
  return kept;
}

} // namespace tcc
