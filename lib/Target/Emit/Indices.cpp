// Index arithmetic. Sums and products wrap, so each needs only the width of its own result; only
// the operands of a division, a minimum or a maximum must be exact.
#include "FunctionWriter.h"

#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::emit {

Value FunctionWriter::constant(int64_t number, Type type) {
  return prim::scalarConstant(b, type, number);
}

static Value resize(ImplicitLocOpBuilder &b, Value integer, Type type, bool mayBeNegative) {
  if (integer.getType() == type)
    return integer;
  if (integer.getType().getIntOrFloatBitWidth() > type.getIntOrFloatBitWidth())
    return arith::TruncIOp::create(b, type, integer);
  if (mayBeNegative)
    return arith::ExtSIOp::create(b, type, integer);
  return arith::ExtUIOp::create(b, type, integer);
}

Expr FunctionWriter::variable(Value integer, const Expr &extent) {
  std::string name = concatenate("%", symbols.size());
  symbols[name] = integer;
  return Expr::index(name, extent);
}

Expr FunctionWriter::clamp(const Expr &e, const Expr &extent) {
  return provablyLess(e, extent) ? e : variable(value(min(e, extent - 1)), extent);
}

Value FunctionWriter::value(const Expr &e) {
  for (const Known &scope : scopes)
    if (auto found = scope.find(e); found != scope.end())
      return found->second;
  Value result = compute(e);
  scopes.back().emplace(e, result);
  return result;
}

Value FunctionWriter::value(const Expr &e, Type type) {
  if (e.isConstant())
    return constant(e.constantTerm(), type);
  return resize(b, value(e), type, e.range().min < 0);
}

Value FunctionWriter::compute(const Expr &e) {
  Type type = typeFor(e);
  if (e.isConstant())
    return constant(e.constantTerm(), type);
  if (e.constantTerm() != 0) // Lanes differ in this alone, and share the rest.
    return arith::AddIOp::create(b, value(e - e.constantTerm(), type),
                                 constant(e.constantTerm(), type));
  const Term &first = e.terms().front();
  if (e.terms().size() == 1 && first.coefficient == 1 && first.factors.size() == 1)
    return resize(b, compute(*first.factors.front()), type, e.range().min < 0);

  Value sum;
  for (const Term &term : e.terms()) {
    Value product = term.coefficient == 1 ? Value() : constant(term.coefficient, type);
    for (const AtomRef &atom : term.factors) {
      Value factor = value(Expr::fromAtom(atom), type);
      product = product ? arith::MulIOp::create(b, factor, product) : factor;
    }
    sum = sum ? arith::AddIOp::create(b, sum, product) : product;
  }
  return sum;
}

Value FunctionWriter::compute(const Atom &atom) {
  if (atom.kind == Atom::Kind::Symbol) {
    Value bound = symbols.lookup(atom.name);
    require(bound != nullptr, "an index map uses '", atom.name, "', which is not defined there");
    return bound;
  }
  Type type = typeFor(atom.lhs) == typeFor(atom.rhs) ? typeFor(atom.lhs) : b.getI64Type();
  Value x = value(atom.lhs, type);
  Value y = value(atom.rhs, type);
  if (atom.kind == Atom::Kind::Min)
    return arith::MinSIOp::create(b, x, y);
  if (atom.kind == Atom::Kind::Max)
    return arith::MaxSIOp::create(b, x, y);

  // An empty tensor may be part of a larger one. Its index is unused, but must still be defined.
  if (atom.rhs.range().min <= 0 && atom.rhs.range().max >= 0)
    y = choose(arith::CmpIOp::create(b, arith::CmpIPredicate::eq, y, constant(0, type)),
               constant(1, type), y);
  bool isQuotient = atom.kind == Atom::Kind::FloorDiv;
  if (provablyLessOrEqual(0, atom.lhs) && atom.rhs.range().min >= 0) {
    if (isQuotient)
      return arith::DivUIOp::create(b, x, y);
    return arith::RemUIOp::create(b, x, y);
  }
  // Division rounds towards zero, which is one too high where the remainder opposes the divisor.
  Value zero = constant(0, type);
  Value rest = arith::RemSIOp::create(b, x, y);
  Value opposes = both(
      arith::CmpIOp::create(b, arith::CmpIPredicate::ne, rest, zero),
      arith::CmpIOp::create(b, arith::CmpIPredicate::slt, arith::XOrIOp::create(b, rest, y), zero));
  if (isQuotient)
    return arith::SubIOp::create(b, arith::DivSIOp::create(b, x, y),
                                 arith::ExtUIOp::create(b, type, opposes));
  return arith::AddIOp::create(b, rest, arith::SelectOp::create(b, opposes, y, zero));
}

Value FunctionWriter::holds(ShapeRef guards) {
  if (llvm::any_of(guards, [](const Expr &guard) { return guard.range().max < 0; }))
    return constant(0, b.getI1Type());
  Value all;
  for (const Expr &guard : guards)
    if (!provablyLessOrEqual(0, guard))
      all = both(all, arith::CmpIOp::create(b, arith::CmpIPredicate::sge, value(guard),
                                            constant(0, typeFor(guard))));
  return all;
}

} // namespace tcc::emit
