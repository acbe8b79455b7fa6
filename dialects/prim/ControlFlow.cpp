// Loops, and sizes that the device computes.
#include "prim/Locations.h"
#include "prim/Rules.h"

using namespace mlir;

namespace tcc::prim {

TensorTypes LoopOp::typeRule() {
  TensorType condition = getCondition().getType();
  requireSame(condition, condition.with(Shape()).with(DType::Bool), "the condition");
  require(getNumResults() > 0 && getNumResults() <= getInputs().size(),
          "expected at least one result, and an input for each");
  return llvm::map_to_vector<2>(getCarried(), typeOf);
}
Expr LoopOp::flops() { return 0; }
void LoopOp::vjp(Gradients &) {
  throw ErrorAt(getLoc(), "the gradient of while_loop is not supported; detach its results, or "
                          "use a Python loop of fixed length with torch.where");
}

LogicalResult LoopOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto body = symbols.lookupNearestSymbolFrom<func::FuncOp>(*this, getCalleeAttr());
  SmallVector<Type> results = {getCondition().getType()};
  llvm::append_range(results, getCarried().getTypes());
  if (!body || !llvm::equal(body.getArgumentTypes(), getInputs().getTypes()) ||
      body.getResultTypes().take_front(results.size()) != ArrayRef(results))
    return emitOpError("needs a function that takes its inputs, and returns a condition and the "
                       "carried values");
  return success();
}

TensorType DefineSizeOp::typeRule() {
  TensorType type = getInput().getType().with(Shape()).with(DType::I64);
  requireSame(getInput().getType(), type, "the size");
  ArrayRef<Term> terms = getSymbolAttr().getValue().terms();
  require(terms.size() == 1 && terms[0].factors[0]->kind == Atom::Kind::Symbol &&
              getSymbol() == Expr::fromAtom(terms[0].factors[0]),
          "expected a symbol, not ", getSymbol());
  return type;
}

} // namespace tcc::prim
