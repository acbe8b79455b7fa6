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

/// Loops that differ only in their constant size can run as instances of one body.
class Bodies {
public:
  explicit Bodies(mlir::ModuleOp program);

  /// The first kernel that has the body of `kernel`.
  kernel::FuncOp of(kernel::FuncOp kernel) const { return first.lookup_or(kernel, kernel); }

private:
  llvm::DenseMap<kernel::FuncOp, kernel::FuncOp> first;
};

llvm::SmallVector<HorizontalGroup> chooseHorizontalGroups(mlir::func::FuncOp entry,
                                                          const mlir::SymbolTable &kernels,
                                                          const Bodies &bodies);

} // namespace tcc::fusion
