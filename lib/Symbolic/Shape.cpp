#include "tcc/Symbolic/Shape.h"

#include "Arithmetic.h"

#include "llvm/ADT/STLExtras.h"

namespace tcc {
namespace {

int countDivisions(const Expr &e) {
  int count = 0;
  for (const Term &term : e.terms())
    for (const AtomRef &factor : term.factors)
      if (factor->kind != Atom::Kind::Symbol)
        count += 1 + countDivisions(factor->lhs);
  return count;
}

/// Calls `visit(scale, remainder)` for each way to read a term as scale * (x mod m), until it
/// returns an expression.
std::optional<Expr>
forEachRemainder(const Expr &e,
                 llvm::function_ref<std::optional<Expr>(const Expr &, const AtomRef &)> visit) {
  for (const Term &term : e.terms()) {
    for (auto [position, factor] : llvm::enumerate(term.factors)) {
      if (factor->kind != Atom::Kind::Mod)
        continue;
      Term scale = term;
      scale.factors.erase(scale.factors.begin() + position);
      if (std::optional<Expr> result = visit(arithmetic::toExpr(std::move(scale)), factor))
        return result;
    }
  }
  return std::nullopt;
}

std::optional<Expr> joinOneRemainder(const Expr &e) {
  int divisions = countDivisions(e);
  if (divisions < 2)
    return std::nullopt;
  auto ifFewer = [&](int by, const Expr &candidate) {
    return countDivisions(candidate) <= divisions - by ? std::optional(candidate) : std::nullopt;
  };
  return forEachRemainder(e, [&](const Expr &scale, const AtomRef &low) -> std::optional<Expr> {
    Expr others = e - scale * Expr::fromAtom(low);
    Expr carry = floorDiv(low->lhs, low->rhs);
    // The quotient must go too: trading just the remainder for it would hide a transpose.
    if (std::optional<Expr> joined = ifFewer(2, others + scale * (low->lhs - low->rhs * carry)))
      return joined;
    // x mod m + m * (y mod n) is (x mod m + m * y) mod (m * n).
    return forEachRemainder(others, [&](const Expr &highScale, const AtomRef &high) {
      if (highScale != scale * low->rhs || low->rhs.range().min < 0 || high->rhs.range().min < 0)
        return std::optional<Expr>();
      Expr both = mod(low->lhs + low->rhs * (high->lhs - carry), low->rhs * high->rhs);
      return ifFewer(1, others - highScale * Expr::fromAtom(high) + scale * both);
    });
  });
}

} // namespace

Expr product(ShapeRef sizes) {
  Expr result = 1;
  for (const Expr &size : sizes)
    result = result * size;
  return result;
}

Shape contiguousStrides(ShapeRef shape) {
  Shape strides(shape.size(), 1);
  for (size_t d = shape.size(); d > 1; --d)
    strides[d - 2] = strides[d - 1] * shape[d - 1];
  return strides;
}

Expr joinRemainders(const Expr &e) {
  Expr result = e;
  while (std::optional<Expr> simpler = joinOneRemainder(result))
    result = *simpler;
  return result;
}

Expr linearize(llvm::ArrayRef<Expr> index, ShapeRef shape) {
  Expr position = 0;
  for (auto [coordinate, size] : llvm::zip_equal(index, shape))
    position = position * size + coordinate;
  return joinRemainders(position);
}

Index delinearize(const Expr &position, ShapeRef shape) {
  Index index(shape.size(), 0);
  if (llvm::is_contained(shape, Expr(0)))
    return index;
  // The outermost coordinate takes no remainder, so an index out of range stays out of range.
  size_t outermost = llvm::find_if(shape, [](const Expr &s) { return s != 1; }) - shape.begin();
  Shape strides = contiguousStrides(shape);
  for (size_t d = outermost; d < shape.size(); ++d) {
    Expr quotient = floorDiv(position, strides[d]);
    index[d] = d == outermost ? quotient : mod(quotient, shape[d]);
  }
  return index;
}

Index reshapeIndex(llvm::ArrayRef<Expr> index, ShapeRef from, ShapeRef to) {
  // Runs of dimensions with equal products map onto each other alone, which needs fewer divisions.
  Index result;
  while (!to.empty()) {
    size_t taken = std::min<size_t>(1, from.size());
    size_t given = 1;
    while (taken < from.size() || given < to.size()) {
      Expr left = product(from.take_front(taken));
      Expr right = product(to.take_front(given));
      if (left == right)
        break;
      bool growLeft = given == to.size() || (taken < from.size() && left.hint() < right.hint());
      ++(growLeft ? taken : given);
    }
    llvm::append_range(result,
                       delinearize(linearize(index.take_front(taken), from.take_front(taken)),
                                   to.take_front(given)));
    index = index.drop_front(taken);
    from = from.drop_front(taken);
    to = to.drop_front(given);
  }
  return result;
}

std::string toString(ShapeRef shape) {
  std::string text;
  for (const Expr &size : shape)
    text += (text.empty() ? "" : ", ") + size.str();
  return "[" + text + "]";
}

} // namespace tcc
