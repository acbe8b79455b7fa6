#pragma once

#include "kernel/Kernel.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace tcc {

/// The dialects that `emitKernel` writes: arith, math, scf, vector, gpu, llvm and nvvm.
void insertEmittedDialects(mlir::DialectRegistry &registry);
void loadEmittedDialects(mlir::MLIRContext &context);

/// Adds to `module` a `gpu.func` kernel with the name and parameters of `kernel`, for sm_80 and
/// later, and any shared memory that it needs. `math` ops are left for libdevice. It only reads
/// `kernel`, so several threads may emit at once, each into its own module. Throws tcc::Error.
void emitKernel(kernel::FuncOp kernel, mlir::gpu::GPUModuleOp module);

/// What a narrow variant assumes of its size symbols. Each condition holds when it is not negative.
Shape conditionsOfNarrowIndices(kernel::FuncOp kernel);

} // namespace tcc
