#include "tcc/Fusion/CallBuilder.h"

#include "tcc/Analysis/CallLowering.h"
#include "tcc/Analysis/Layout.h"

using namespace mlir;

namespace tcc::fusion {

CallBuilder::CallBuilder(Block &body, KernelTable &kernels)
    : OpBuilder(body.getTerminator()), kernels(kernels) {
  for (Value value : body.getTerminator()->getOperands())
    returnedAs[bufferOf(value)] = value.getType();
}

SmallVector<Value> CallBuilder::inputsOf(Operation *primitive) const {
  return llvm::map_to_vector(primitive->getOpOperands(),
                             [&](OpOperand &operand) { return lowered(storedValueOf(operand)); });
}

SmallVector<Type> CallBuilder::bufferTypesOf(Operation *primitive) const {
  return llvm::map_to_vector(primitive->getResults(), [&](Value v) { return bufferType(v); });
}

} // namespace tcc::fusion
