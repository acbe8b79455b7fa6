// The steps of --tcc-choose-matmuls, in order. Each fixes a rounding or an order of summation.
#pragma once

#include "prim/Tensor.h"

namespace tcc {

/// Lets a matmul add to a sum that is in memory.
void accumulateInMatmuls(mlir::Block &body);
/// Lets the matmul for a weight's gradient sum that of the bias too.
void fuseBiasGradients(mlir::func::FuncOp function);
/// Aligns the rows and the sizes of large matmuls.
void padMatmuls(mlir::Block &body);

/// Tensor cores want 16 bytes, which is this many elements of the types that they take.
inline constexpr int64_t alignedElements = 8;

inline bool isAligned(const Expr &elements) {
  return elements.knownDivisor() % alignedElements == 0;
}

inline bool hasHalfMatrices(prim::MatmulOp op) {
  return op.getType().getRank() == 2 && byteWidth(op.getLhs().getType().getDtype()) == 2;
}

} // namespace tcc
