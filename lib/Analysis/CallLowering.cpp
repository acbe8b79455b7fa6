#include "tcc/Analysis/CallLowering.h"

#include "tcc/Analysis/Layout.h"

#include "tcc/Analysis/CallLowering.cpp.inc"

mlir::Value tcc::storedValueOf(mlir::OpOperand &operand) {
  auto call = llvm::dyn_cast<CallLowering>(operand.getOwner());
  bool isDense = call && call.operandLayout(operand.getOperandNumber()) == OperandLayout::Dense;
  return isDense ? bufferOf(operand.get()) : baseOfViews(operand.get());
}
