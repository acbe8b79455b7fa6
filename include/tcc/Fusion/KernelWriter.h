#pragma once

#include "kernel/Kernel.h"

namespace tcc::fusion {

/// A kernel under construction, which gains an input for each stored value that it reads.
class KernelWriter {
public:
  KernelWriter(mlir::MLIRContext *context, llvm::ArrayRef<mlir::Value> outputs);

  mlir::Value bufferFor(mlir::Value stored);
  kernel::SpaceOp addSpace(kernel::Kind kind, ShapeRef sizes, int64_t vectorWidth,
                           int64_t threadsPerReduction);

  /// Once the spaces are written, lets `output` overwrite `old` if the kernel reads that and it is
  /// safe.
  void tieIfSafe(mlir::Value output, mlir::Value old);
  /// The same for an output that keeps the elements of `old` wherever the kernel does not store it.
  /// That tie is always made, if need be to a second input for `old`.
  void tiePartial(mlir::Value output, mlir::Value old);

  llvm::ArrayRef<mlir::Value> inputs() const { return read; }
  mlir::OwningOpRef<kernel::FuncOp> finish(const Expr &bytes);

private:
  mlir::BlockArgument addBuffer(mlir::Value tensor, unsigned position);
  mlir::BlockArgument addInput(mlir::Value stored);
  unsigned numberOfOutput(mlir::Value output) const;

  mlir::ImplicitLocOpBuilder b;
  mlir::OwningOpRef<kernel::FuncOp> kernel;
  llvm::DenseMap<mlir::Value, mlir::BlockArgument> buffers;
  llvm::SmallVector<mlir::Value> read;
};

} // namespace tcc::fusion
