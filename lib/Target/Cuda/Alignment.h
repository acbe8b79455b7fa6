// What a kernel would gain from run-time sizes that are multiples of its vector width.
#pragma once

#include "kernel/Kernel.h"

namespace tcc {

/// A size that a kernel takes to be a multiple of `unit`.
struct AlignedSize {
  Expr symbol;
  int64_t unit = 1;
};

/// For each size symbol of `kernel`, the least unit at which its accesses are as wide as they get.
llvm::SmallVector<AlignedSize> chooseAlignment(kernel::FuncOp kernel);

/// Rewrites `kernel` for such sizes. Returns the value of each size symbol that it then has.
Shape assumeAlignment(kernel::FuncOp kernel, llvm::ArrayRef<AlignedSize> sizes);

} // namespace tcc
