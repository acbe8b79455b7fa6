// From values to buffers. Temporaries get their places later; see Memory.h.
#pragma once

#include "plan/Plan.h"

namespace tcc::plan {

/// Saved values, end to end in the order that forward returns them.
class SavedBlock {
public:
  Expr add(llvm::StringRef name, mlir::Value value);
  Expr offsetOf(llvm::StringRef name) const;
  const Expr &bytes() const { return size; }

private:
  llvm::StringMap<Expr> offsets;
  Expr size = 0;
};

/// The functions of loops, once they are steps over buffers.
using LoopBodies = llvm::StringMap<mlir::func::FuncOp>;

/// Replaces a fused function with one of steps over buffers.
mlir::func::FuncOp bufferize(mlir::func::FuncOp pure, SavedBlock &saved,
                             const mlir::SymbolTable &kernels, LoopBodies &bodies);

} // namespace tcc::plan
