#include "prim/Rules.h"

using namespace mlir;

namespace tcc::prim {

TensorTypes CallOp::typeRule() {
  require(getNumResults() > 0, "expected at least one result");
  TensorTypes types;
  for (Value result : getOutputs())
    types.push_back(typeOf(result));
  return types;
}

Expr CallOp::flops() { return 0; }

LogicalResult CallOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto callee = symbols.lookupNearestSymbolFrom<func::FuncOp>(*this, getCalleeAttr());
  if (!callee || !callee.isPrivate() ||
      !llvm::equal(callee.getArgumentTypes(), getOperandTypes()) ||
      !llvm::equal(callee.getResultTypes(), getResultTypes()))
    return emitOpError("needs a private function with the types of its operands and results");
  return success();
}

} // namespace tcc::prim
