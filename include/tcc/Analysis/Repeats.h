// Finds the small tensor behind one whose elements repeat.
#pragma once

#include "prim/Tensor.h"

namespace tcc {

/// What `op`, a view or an elementwise op, gives for other operands. `dtype` is the result's.
prim::Tensor applyAgain(mlir::Operation *op, llvm::ArrayRef<prim::Tensor> operands, DType dtype);
inline prim::Tensor applyView(mlir::Operation *view, prim::Tensor x) {
  return applyAgain(view, x, x.dtype());
}

/// A tensor of the same rank that broadcasts to `x`, with size 1 where `x` is seen to repeat.
prim::Tensor withoutRepeats(prim::Tensor x);

/// If views make runs of neighbouring heads of both [B, H, N, D] tensors from single heads, as
/// `repeat_kv` does, replaces them with those heads.
void readGroupsInPlace(prim::Tensor &key, prim::Tensor &value);

} // namespace tcc
