// What backward computes a second time, by source line, for the report.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tcc {

struct Recomputed {
  /// "file:line", or empty.
  std::string source;
  /// The names of its primitives, such as "mul, tanh".
  std::string ops;
  /// Of those of their results that backward uses.
  int64_t bytes = 0;
  /// Whether a product or a reduction is among them, which only a memory budget brings about.
  bool isCostly = false;
};

/// `ops` are the copies in backward.
void recordRecomputed(mlir::ModuleOp program, llvm::ArrayRef<mlir::Operation *> ops);
llvm::SmallVector<Recomputed, 0> recomputedIn(mlir::ModuleOp program);

} // namespace tcc
