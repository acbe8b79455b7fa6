#pragma once

#include "tcc/Partition/SavedValues.h"

#include "llvm/ADT/DenseSet.h"

namespace tcc {

/// Values that split the forward pass into segments. With these kept, backward recomputes one
/// segment at a time, so it holds only them and that segment's part of `saved`. They are chosen to
/// make that sum least.
llvm::SmallVector<mlir::Value> chooseCheckpoints(llvm::ArrayRef<mlir::Value> forward,
                                                 llvm::ArrayRef<SavedValue> saved);

} // namespace tcc
