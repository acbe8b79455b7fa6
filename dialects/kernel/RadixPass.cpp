#include "kernel/Kernel.h"

using namespace mlir;

namespace tcc::kernel {

DType RadixPassOp::counterType(const Expr &length) {
  return length.range().max <= llvm::maxIntN(32) ? DType::I32 : DType::I64;
}

LogicalResult RadixPassOp::verify() {
  auto elementOf = [](Value buffer) { return cast<BufferType>(buffer.getType()).getElementType(); };
  for (Value buffer : getOperands())
    if (!elementOf(buffer).isInteger(32) && !elementOf(buffer).isInteger(64))
      return emitOpError("takes buffers of i32 or i64");
  if (getBits() < 1 || getBits() > mostBits(getLength()) || getShift() < 0 ||
      getShift() + getBits() > elementOf(getKeys()).getIntOrFloatBitWidth())
    return emitOpError("needs a digit of 1 to ") << mostBits(getLength()) << " bits within the key";
  if (getBlocks().range().min < 1 || (getSorted() && getSorted().getType() != getKeys().getType()))
    return emitOpError("needs a block for each row, and sorted keys of the same type");
  Type counter = prim::scalarType(getContext(), counterType(getLength()));
  if (getCounts() ? elementOf(getCounts()) != counter : !movesKeys() || getBlocks() != 1)
    return emitOpError("needs counts of ") << counter << ", unless one block sorts each row";
  return success();
}

Kind RadixPassOp::getKind() { return Kind::Sort; }
Expr RadixPassOp::getNumBlocks() { return getRows() * getBlocks(); }
int64_t RadixPassOp::getNumThreads() { return threads; }
int64_t RadixPassOp::getSharedBytes() { return 0; }
Expr RadixPassOp::getFlops() { return 0; }

} // namespace tcc::kernel
