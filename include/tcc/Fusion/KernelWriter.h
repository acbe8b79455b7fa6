#pragma once

#include "kernel/Kernel.h"
#include "prim/Rewrite.h"

namespace tcc::fusion {

/// A kernel under construction, which gains an input for each stored value that it reads.
class KernelWriter {
public:
  KernelWriter(mlir::MLIRContext *context, llvm::ArrayRef<mlir::Value> outputs)
      : b(mlir::UnknownLoc::get(context), context) {
    kernel = kernel::FuncOp::create(b, "unnamed", 0, Expr(0), mlir::DenseI64ArrayAttr(),
                                    mlir::DenseI64ArrayAttr());
    b.createBlock(&kernel->getRegion());
    for (mlir::Value output : outputs)
      buffers[output] = addBuffer(output, kernel->getBody()->getNumArguments());
  }

  mlir::Value bufferFor(mlir::Value stored) {
    mlir::Value &buffer = buffers[stored];
    if (!buffer) {
      buffer = addBuffer(stored, read.size());
      read.push_back(stored);
    }
    return buffer;
  }

  kernel::SpaceOp addSpace(kernel::Kind kind, ShapeRef sizes, int64_t lanes, int64_t team) {
    auto space = kernel::SpaceOp::create(b, kind, sizes, lanes, team);
    space.getRegion().emplaceBlock();
    return space;
  }

  llvm::ArrayRef<mlir::Value> inputs() const { return read; }

  mlir::OwningOpRef<kernel::FuncOp> finish(const Expr &bytes) {
    for (auto space : kernel->getOps<kernel::SpaceOp>())
      eraseDeadOps(*space.getBody());
    kernel->setNumInputs(std::ssize(read));
    kernel->setBytes(bytes);
    return std::move(kernel);
  }

private:
  mlir::Value addBuffer(mlir::Value tensor, unsigned position) {
    mlir::Type element = prim::scalarType(b.getContext(), prim::typeOf(tensor).getDtype());
    return kernel->getBody()->insertArgument(
        position, kernel::BufferType::get(b.getContext(), element), b.getLoc());
  }

  mlir::ImplicitLocOpBuilder b;
  mlir::OwningOpRef<kernel::FuncOp> kernel;
  llvm::DenseMap<mlir::Value, mlir::Value> buffers;
  llvm::SmallVector<mlir::Value> read;
};

} // namespace tcc::fusion
