#include "kernel/Kernel.h"

using namespace mlir;

namespace tcc::kernel {

LogicalResult GroupedMatmulOp::verify() {
  if (getSizes().size() != 4 || getLhsLayout().size() != 3 || getRhsLayout().size() != 3)
    return emitOpError("needs four sizes, and three numbers in each layout");
  Type factor = getLhs().getType().getElementType(),
       result = getOutput().getType().getElementType();
  if (!isa<Float16Type, BFloat16Type, Float32Type>(factor) ||
      getRhs().getType() != getLhs().getType() || (result != factor && !result.isF32()) ||
      !getEnds().getType().getElementType().isInteger(64))
    return emitOpError("needs the element types of prim.grouped_matmul");
  return success();
}

/// In f32 each operand takes three times the registers, which leaves fewer for the sums.
int64_t GroupedMatmulOp::getTileColumns() {
  return getLhs().getType().getElementType().isF32() ? 64 : 128;
}

// With `divides_rows` the tiles of segment g, which starts at row s, are numbered from
// s / tileRows + g. That keeps them apart, and a block finds its segment by bisection. The rows
// after the last segment count as one more.
Shape GroupedMatmulOp::getGrid() {
  const Expr &groups = getSizes()[0], &m = getSizes()[1], &n = getSizes()[2];
  return {getDividesRows() ? ceilDiv(m, tileRows) + groups : groups * ceilDiv(m, tileRows),
          ceilDiv(n, getTileColumns())};
}

Kind GroupedMatmulOp::getKind() { return Kind::GroupedMatmul; }
Expr GroupedMatmulOp::getNumBlocks() { return product(getGrid()); }
int64_t GroupedMatmulOp::getNumThreads() { return tileRows / rowsPerWarp * 32; }
/// Two stages. The result leaves through the same memory.
int64_t GroupedMatmulOp::getSharedBytes() { return 2 * getStageBytes(); }
Expr GroupedMatmulOp::getFlops() { return 2 * product(getSizes().drop_front()); }

} // namespace tcc::kernel
