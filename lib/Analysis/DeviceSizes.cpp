#include "tcc/Analysis/DeviceSizes.h"

#include "tcc/Support/Error.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

DeviceSizes::DeviceSizes(Block &block) {
  Block *scope = &block;
  while (isa<CustomVjpOp>(scope->getParentOp()))
    scope = scope->getParentOp()->getBlock();
  for (DefineSizeOp op : scope->getOps<DefineSizeOp>())
    op.getSymbol().forEachSymbol([&](const AtomRef &symbol) { definitions[symbol->name] = op; });
}

bool DeviceSizes::occurIn(const Expr &size) const {
  bool found = false;
  size.forEachSymbol([&](const AtomRef &symbol) { found |= definitions.contains(symbol->name); });
  return found;
}

bool DeviceSizes::occurIn(ShapeRef sizes) const {
  return llvm::any_of(sizes, [&](const Expr &size) { return occurIn(size); });
}

bool DeviceSizes::occurIn(Operation *op) const {
  auto inType = [&](Value value) { return occurIn(typeOf(value).getSizes()); };
  bool inAttributes = false;
  op->getAttrDictionary().walk([&](ExprAttr size) { inAttributes |= occurIn(size.getValue()); });
  return inAttributes || llvm::any_of(op->getOperands(), inType) ||
         llvm::any_of(op->getResults(), inType);
}

std::optional<Expr> DeviceSizes::limitOf(const AtomRef &atom, Side side) const {
  if (Expr whole = Expr::fromAtom(atom); !occurIn(whole))
    return whole;
  bool isUpper = side == Side::Upper;
  std::optional<Expr> limit;
  if (int64_t end = isUpper ? atom->range.max : atom->range.min;
      end != Interval::unbounded && end > -Interval::unbounded)
    limit = end;
  auto tighten = [&](const std::optional<Expr> &other) {
    if (other)
      limit = !limit ? *other : isUpper ? min(*limit, *other) : max(*limit, *other);
  };

  if (atom->kind == Atom::Kind::Symbol) {
    if (std::optional<Expr> bound = DefineSizeOp(definitions.at(atom->name)).getBound();
        bound && isUpper)
      tighten(limitOf(*bound, side));
    return limit;
  }
  std::optional<Expr> lhs = limitOf(atom->lhs, side), rhs = limitOf(atom->rhs, side);
  if (atom->kind == (isUpper ? Atom::Kind::Min : Atom::Kind::Max)) {
    tighten(lhs);
    tighten(rhs);
  } else if (atom->kind == Atom::Kind::FloorDiv) {
    if (lhs && !occurIn(atom->rhs) && provablyLess(0, atom->rhs))
      tighten(floorDiv(*lhs, atom->rhs));
  } else if (atom->kind != Atom::Kind::Mod && lhs && rhs) {
    tighten(isUpper ? max(*lhs, *rhs) : min(*lhs, *rhs));
  }
  return limit;
}

std::optional<Expr> DeviceSizes::limitOf(const Expr &size, Side side) const {
  Expr total = size.constantTerm();
  for (const Term &term : size.terms()) {
    Side own = (term.coefficient > 0) == (side == Side::Upper) ? Side::Upper : Side::Lower;
    Expr part = term.coefficient;
    for (const AtomRef &factor : term.factors) {
      std::optional<Expr> limit = limitOf(factor, own);
      if (!limit || (term.factors.size() > 1 && factor->range.min < 0))
        return std::nullopt;
      part = part * *limit;
    }
    total = total + part;
  }
  return total;
}

Expr DeviceSizes::padded(const Expr &size) const {
  if (!occurIn(size))
    return size;
  std::optional<Expr> limit = limitOf(size, Side::Upper);
  if (!limit)
    fail("the size ", size,
         " depends on data and has no upper bound; give it one, as in torch._check(n <= 1024)");
  return max(*limit, 0);
}

Shape DeviceSizes::padded(ShapeRef sizes) const {
  Shape result;
  for (const Expr &size : sizes)
    result.push_back(padded(size));
  return result;
}

Tensor DeviceSizes::compute(prim::Builder &b, const AtomRef &atom) const {
  if (Expr whole = Expr::fromAtom(atom); !occurIn(whole))
    return b.size(whole, DType::I64);
  if (atom->kind == Atom::Kind::Symbol)
    return b.use(DefineSizeOp(definitions.at(atom->name)).getInput());
  Tensor lhs = compute(b, atom->lhs), rhs = compute(b, atom->rhs);
  if (atom->kind == Atom::Kind::Min)
    return minimum(lhs, rhs);
  if (atom->kind == Atom::Kind::Max)
    return maximum(lhs, rhs);
  Tensor truncated = lhs / rhs;
  Tensor wasRoundedUp = notEqual(truncated * rhs, lhs) & notEqual(lhs < 0, rhs < 0);
  Tensor quotient = truncated - convert(wasRoundedUp, DType::I64);
  return atom->kind == Atom::Kind::FloorDiv ? quotient : lhs - quotient * rhs;
}

Tensor DeviceSizes::compute(prim::Builder &b, const Expr &size) const {
  if (!occurIn(size))
    return b.size(size, DType::I64);
  Tensor total = b.constant(size.constantTerm(), DType::I64);
  for (const Term &term : size.terms()) {
    Tensor part = b.constant(term.coefficient, DType::I64);
    for (const AtomRef &factor : term.factors)
      part = part * compute(b, factor);
    total = total + part;
  }
  return total;
}

} // namespace tcc
