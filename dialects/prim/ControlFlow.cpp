// Loops, and sizes that the device computes.
#include "prim/Locations.h"
#include "prim/Rules.h"

using namespace mlir;

namespace tcc::prim {

TensorType LoopOp::typeRule() {
  TensorType token = getType().with(Shape());
  requireSame(getCondition().getType(), token.with(DType::Bool), "the condition");
  require(getNumCarried() >= 0 && getNumCarried() <= std::ssize(getInputs()),
          "it carries more values than it has inputs");
  return token.with(DType::F32);
}
Expr LoopOp::flops() { return 0; }
void LoopOp::vjp(Gradients &) {}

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

TensorType CarriedOp::typeRule() {
  auto loop = getLoop().getDefiningOp<LoopOp>();
  require(loop && getIndex() >= 0 && getIndex() < std::ssize(loop.getCarried()),
          "expected a prim.loop that carries such a value");
  return typeOf(loop.getCarried()[getIndex()]);
}
Expr CarriedOp::flops() { return 0; }
void CarriedOp::vjp(Gradients &grads) {
  if (grads.wants(getLoop()))
    throw ErrorAt(getLoc(), "the gradient of while_loop is not supported; detach its results, or "
                            "use a Python loop of fixed length with torch.where");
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
