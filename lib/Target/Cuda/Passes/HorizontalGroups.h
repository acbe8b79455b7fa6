// Which launches can become one. A launch moves only between its producers and its readers, and
// only while the most memory that temporaries take at once stays about the same.
#pragma once

#include "kernel/Kernel.h"

namespace tcc::fusion {

struct HorizontalGroup {
  /// Two or more, none of which needs another. One that checks indices comes first.
  llvm::SmallVector<kernel::LaunchOp> members;
  /// The member in whose place they all run.
  mlir::Operation *place = nullptr;
};

llvm::SmallVector<HorizontalGroup> chooseHorizontalGroups(mlir::func::FuncOp entry,
                                                          const mlir::SymbolTable &kernels);

} // namespace tcc::fusion
