#include "tcc/Analysis/CallLowering.h"

#include "tcc/Analysis/Layout.h"

#include "tcc/Analysis/CallLowering.cpp.inc"

mlir::Value tcc::storedValueOf(mlir::OpOperand &operand) {
  auto call = llvm::dyn_cast<CallLowering>(operand.getOwner());
  bool takesViews = call && call.operandLayout(operand.getOperandNumber()) != OperandLayout::Dense;
  return takesViews ? baseOfViews(operand.get()) : bufferOf(operand.get());
}
