// Proofs of order, and the minimum and maximum that they simplify.
#include "Arithmetic.h"

#include "llvm/ADT/STLExtras.h"

namespace tcc {
using namespace arithmetic;
namespace {

bool anySymbol(const Expr &e, llvm::function_ref<bool(const Atom &)> test) {
  bool found = false;
  e.forEachSymbol([&](const AtomRef &symbol) { found |= test(*symbol); });
  return found;
}

bool hasCoordinate(const Expr &e) {
  return anySymbol(e, [](const Atom &symbol) { return symbol.extent.has_value(); });
}

Expr bound(const Expr &e, bool upper);

Expr boundOfAtom(const AtomRef &atom, bool upper) {
  if (atom->extent)
    return upper ? *atom->extent - 1 : 0;
  if (atom->rhs.range().min >= 0 && hasCoordinate(atom->lhs)) {
    if (atom->kind == Atom::Kind::Mod)
      return upper ? atom->rhs - 1 : 0;
    // (x floordiv d) < ceil((x + 1) / d) keeps a divisor that divides the extent out of the bound.
    if (atom->kind == Atom::Kind::FloorDiv && upper)
      if (Expr end = bound(atom->lhs, true) + 1; mod(end, atom->rhs) == 0)
        return floorDiv(end, atom->rhs) - 1;
    if (atom->kind == Atom::Kind::FloorDiv && !upper)
      return atom->range.min;
  }
  return Expr::fromAtom(atom);
}

/// A bound on `e` in terms of the sizes, with coordinates at their extremes.
Expr bound(const Expr &e, bool upper) {
  Expr result = e.constantTerm();
  for (const Term &term : e.terms()) {
    bool monotonic = llvm::all_of(term.factors, [](const AtomRef &f) { return f->range.min >= 0; });
    Expr product = term.coefficient;
    for (const AtomRef &factor : term.factors)
      product = product * (monotonic ? boundOfAtom(factor, upper == (term.coefficient > 0))
                                     : Expr::fromAtom(factor));
    result = result + product;
  }
  return result;
}

/// Writes each size as its minimum plus an excess, so that intervals can see that s*t - s >= 0.
Expr aboveMinima(const Expr &e) {
  return e.substitute([](const Atom &symbol) -> std::optional<Expr> {
    int64_t least = symbol.range.min;
    if (least <= 0)
      return std::nullopt;
    return Expr::symbol(symbol.name + "'", symbol.range + Interval{-least, -least}) + least;
  });
}

/// Writes d * (x floordiv d) as x - x mod d, so that intervals can see that rounding up adds.
Expr withRemainders(const Expr &e) {
  Expr result = e;
  for (const Term &term : e.terms()) {
    const Atom &atom = *term.factors.front();
    int64_t divisor = atom.rhs.asConstant().value_or(0);
    if (term.factors.size() == 1 && atom.kind == Atom::Kind::FloorDiv && divisor > 0 &&
        term.coefficient % divisor == 0)
      result = result - toExpr(term) +
               term.coefficient / divisor *
                   (atom.lhs - makeAtom(Atom::Kind::Mod, atom.lhs, divisor, {0, divisor - 1}));
  }
  return result;
}

Expr extreme(Atom::Kind kind, const Expr &a, const Expr &b) {
  bool isMin = kind == Atom::Kind::Min;
  if (provablyLessOrEqual(a, b))
    return isMin ? a : b;
  if (provablyLessOrEqual(b, a))
    return isMin ? b : a;
  auto pick = [&](int64_t x, int64_t y) { return isMin ? std::min(x, y) : std::max(x, y); };
  Interval range{pick(a.range().min, b.range().min), pick(a.range().max, b.range().max)};
  return compareStructure(a, b) < 0 ? makeAtom(kind, a, b, range) : makeAtom(kind, b, a, range);
}

} // namespace

bool provablyLessOrEqual(const Expr &a, const Expr &b) {
  if (a.range().max <= b.range().min && a.range().max != Interval::unbounded)
    return true;
  if (a.isConstant() && b.isConstant())
    return a.constantTerm() <= b.constantTerm();
  Expr gap = b - a;
  if (gap.range().min >= 0 || gap.range().max < 0)
    return gap.range().min >= 0;
  // With static extents alone, the intervals have said all there is.
  if (!anySymbol(gap, [](const Atom &s) { return !s.extent || !s.extent->isConstant(); }))
    return false;
  if (withRemainders(gap).range().min >= 0)
    return true;
  Expr least = bound(gap, /*upper=*/false);
  return least.range().min >= 0 || aboveMinima(least).range().min >= 0;
}

Expr min(const Expr &a, const Expr &b) { return extreme(Atom::Kind::Min, a, b); }
Expr max(const Expr &a, const Expr &b) { return extreme(Atom::Kind::Max, a, b); }

} // namespace tcc
