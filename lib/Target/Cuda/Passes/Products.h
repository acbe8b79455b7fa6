// The steps of --tcc-choose-products, in order. Each fixes a rounding or an order of summation.
#pragma once

#include "prim/Tensor.h"

namespace tcc {

/// Lets a product add to a sum that is in memory.
void accumulateInProducts(mlir::Block &body);
/// Lets the product for a weight's gradient sum that of the bias too.
void fuseBiasGradients(mlir::func::FuncOp function);
/// Aligns the rows and the sizes of large products.
void padProducts(mlir::Block &body);

/// Tensor cores want 16 bytes, which is this many elements of the types that they take.
inline constexpr int64_t alignedElements = 8;

inline bool isAligned(const Expr &elements) {
  return elements.knownDivisor() % alignedElements == 0;
}

inline bool hasHalfMatrices(prim::MatmulOp op) {
  return op.getType().getRank() == 2 && byteWidth(op.getLhs().getType().getDtype()) == 2;
}

} // namespace tcc
