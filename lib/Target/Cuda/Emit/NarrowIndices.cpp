#include "NarrowIndices.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace tcc::emit {

static constexpr int64_t largest = std::numeric_limits<int32_t>::max();

/// A sum of terms that are not negative, which bounds one side of an expression.
static Expr sideOf(const Expr &e, int64_t sign,
                   llvm::function_ref<Expr(const AtomRef &)> magnitudeOf) {
  Expr side = std::max<int64_t>(sign * e.constantTerm(), 0);
  for (const Term &term : e.terms()) {
    bool hasSign = llvm::all_of(term.factors, [](const AtomRef &f) { return f->range.min >= 0; });
    if (hasSign && sign * term.coefficient < 0)
      continue;
    Expr size = std::abs(term.coefficient);
    for (const AtomRef &factor : term.factors)
      size = size * magnitudeOf(factor);
    side = side + size;
  }
  return side;
}

bool NarrowIndices::assumeFits(const Expr &index) {
  auto ofAtom = [&](const AtomRef &atom) { return magnitude(atom); };
  Shape sides = {sideOf(index, 1, ofAtom), sideOf(index, -1, ofAtom)};
  if (llvm::any_of(sides, [](const Expr &side) { return side.hint() > largest; }))
    return false;
  for (const Expr &bound : sides) {
    if (bound.range().max <= largest || !seen.insert(bound).second ||
        llvm::any_of(bounds, [&](const Expr &other) { return provablyLessOrEqual(bound, other); }))
      continue;
    llvm::erase_if(bounds, [&](const Expr &other) { return provablyLessOrEqual(other, bound); });
    bounds.push_back(bound);
  }
  return true;
}

Shape NarrowIndices::conditions() const {
  return llvm::map_to_vector<4>(bounds, [](const Expr &bound) { return largest - bound; });
}

Expr NarrowIndices::magnitude(const Expr &e) {
  auto ofAtom = [&](const AtomRef &atom) { return magnitude(atom); };
  Expr above = sideOf(e, 1, ofAtom);
  return e.range().min >= 0 ? above : max(above, sideOf(e, -1, ofAtom));
}

Expr NarrowIndices::magnitude(const AtomRef &atom) {
  Expr whole = Expr::fromAtom(atom);
  if (auto known = ofAtoms.find(whole); known != ofAtoms.end())
    return known->second;
  auto isOfSizes = [](const Expr &e) {
    bool hasCoordinate = false;
    e.forEachSymbol([&](const AtomRef &symbol) { hasCoordinate |= symbol->extent.has_value(); });
    return !hasCoordinate;
  };

  Expr bound;
  if (isOfSizes(whole))
    bound = max(whole, -whole);
  else if (const std::optional<Expr> &extent = atom->extent)
    bound = magnitude(*extent);
  else if (atom->kind == Atom::Kind::Mod)
    bound = max(magnitude(atom->rhs), 1);
  else if (atom->kind == Atom::Kind::FloorDiv && isOfSizes(atom->rhs))
    bound = floorDiv(magnitude(atom->lhs), max(max(atom->rhs, -atom->rhs), 1)) + 1;
  else if (atom->kind == Atom::Kind::FloorDiv)
    bound = magnitude(atom->lhs) + 1;
  else if (atom->kind == Atom::Kind::Min && atom->range.min >= 0)
    bound = min(magnitude(atom->lhs), magnitude(atom->rhs));
  else
    bound = max(magnitude(atom->lhs), magnitude(atom->rhs));
  return ofAtoms[whole] = bound;
}

} // namespace tcc::emit
