#pragma once

#include "kernel/Kernel.h"

#include "mlir/IR/BuiltinOps.h"

#include <unordered_map>

namespace tcc::fusion {

/// These ignore names and locations.
size_t hashOf(kernel::FuncOp kernel);
bool areEqual(kernel::FuncOp a, kernel::FuncOp b);

/// Keeps one copy of each kernel in a program, so that equal layers compile once.
class KernelTable {
public:
  explicit KernelTable(mlir::ModuleOp program);

  /// The name of the program's kernel that equals this one, which is added if it is the first.
  mlir::FlatSymbolRefAttr add(mlir::OwningOpRef<kernel::FuncOp> kernel);

private:
  mlir::ModuleOp program;
  /// How many kernels the program had already; numbers go on from there.
  size_t earlier = 0;
  std::unordered_multimap<size_t, kernel::FuncOp> byHash;
};

} // namespace tcc::fusion
