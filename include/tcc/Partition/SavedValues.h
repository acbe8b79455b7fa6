#pragma once

#include "prim/Port.h"

namespace tcc {

struct SavedValue {
  mlir::Value value;
  std::string reason;
};

/// The cheapest set of values from which backward can recompute all else that it needs, given the
/// arguments that forward leaves unchanged.
///
/// Time is counted in bytes of memory traffic, and `memoryPrice` is how many of those one saved
/// byte is worth. At 0 only ops that fuse are recomputed. As it grows, matmuls and reductions are
/// too, those that cost least for their size first.
llvm::SmallVector<SavedValue> chooseSavedValues(mlir::func::FuncOp joint, double memoryPrice);

} // namespace tcc
