// Integer arithmetic for the library's own use: checked for values, saturating for bounds.
#pragma once

#include "tcc/Support/Error.h"
#include "tcc/Symbolic/Expr.h"

#include "llvm/Support/MathExtras.h"

#include <algorithm>

namespace tcc::arithmetic {

inline int64_t narrow(__int128 value) {
  if (value > Interval::unbounded || value < -Interval::unbounded)
    fail("a size does not fit in 64 bits");
  return static_cast<int64_t>(value);
}
inline int64_t add(int64_t a, int64_t b) { return narrow(static_cast<__int128>(a) + b); }
inline int64_t multiply(int64_t a, int64_t b) { return narrow(static_cast<__int128>(a) * b); }

inline int64_t floorDivide(int64_t a, int64_t b) {
  require(b != 0, "a size is divided by zero");
  return b == -1 ? multiply(a, b) : llvm::divideFloorSigned(a, b);
}
inline int64_t remainder(int64_t a, int64_t b) {
  return narrow(a - static_cast<__int128>(floorDivide(a, b)) * b);
}

inline int64_t saturate(__int128 value) {
  return static_cast<int64_t>(
      std::clamp<__int128>(value, -Interval::unbounded, Interval::unbounded));
}

inline Interval operator+(Interval a, Interval b) {
  constexpr int64_t none = Interval::unbounded;
  return {a.min == -none || b.min == -none ? -none : saturate(static_cast<__int128>(a.min) + b.min),
          a.max == none || b.max == none ? none : saturate(static_cast<__int128>(a.max) + b.max)};
}

inline Interval operator*(Interval a, Interval b) {
  auto times = [](int64_t x, int64_t y) { return saturate(static_cast<__int128>(x) * y); };
  auto [least, most] = std::minmax(
      {times(a.min, b.min), times(a.min, b.max), times(a.max, b.min), times(a.max, b.max)});
  return {least, most};
}

/// An atom that is not a symbol, as it stands, with no simplification.
Expr makeAtom(Atom::Kind kind, const Expr &lhs, const Expr &rhs, Interval range);
int compareAtoms(const Atom &a, const Atom &b);

inline Expr toExpr(Term term) { return Expr::fromTerms({std::move(term)}, 0); }

} // namespace tcc::arithmetic
