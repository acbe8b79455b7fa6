#pragma once

#include "prim/Tensor.h"

namespace tcc::train {

/// A value, and a gradient that is already computed for it.
using KnownGradient = std::pair<mlir::Value, mlir::Value>;

/// If `function` ends in a linear layer and a cross entropy, computes both a few rows at a time,
/// with their gradients for `seed` as that of `loss`, so that the whole logits never exist. Returns
/// those gradients; no other flows through the new ops, so none of `otherLosses` may need one.
llvm::SmallVector<KnownGradient> chunkFinalLoss(mlir::func::FuncOp function, mlir::Value loss,
                                                mlir::Value seed, mlir::ValueRange otherLosses);

} // namespace tcc::train
