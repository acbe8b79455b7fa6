#pragma once

#include "plan/Plan.h"

namespace tcc::plan {

/// Writes a loop's steps at the builder's place. `body` is its function after bufferization, whose
/// arguments are the inputs, the next condition and the next carried values. `operands` and
/// `results` are the buffers of those of the kernel.loop.
void writeLoop(mlir::OpBuilder &builder, mlir::Location location, mlir::func::FuncOp body,
               mlir::ValueRange operands, mlir::ValueRange results,
               const mlir::SymbolTable &kernels);

/// Proves that each plan.repeat keeps the temporaries that its steps share with those outside.
mlir::LogicalResult verifyLoops(mlir::func::FuncOp entry);

} // namespace tcc::plan
