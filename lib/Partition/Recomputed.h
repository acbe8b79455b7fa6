// What backward computes a second time, by source line, for the report.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tcc {

/// `ops` are the copies in backward.
void recordRecomputed(mlir::ModuleOp program, llvm::ArrayRef<mlir::Operation *> ops);

} // namespace tcc
