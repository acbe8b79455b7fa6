// From values to buffers. Temporaries get their places later; see Memory.h.
#pragma once

#include "plan/Plan.h"
#include "prim/Port.h"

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

/// The packed copies of weights, end to end.
class CacheBlock {
public:
  /// Of the result of a cached launch, which reads the port `source`.
  int64_t offsetOf(kernel::LaunchOp launch, const prim::Port &source);

private:
  std::map<std::tuple<llvm::StringRef, prim::Role, std::string>, int64_t> offsets;
  int64_t size = 0;
};

/// The functions of loops, once they are steps over buffers.
using LoopBodies = llvm::StringMap<mlir::func::FuncOp>;

/// Replaces a fused function with one of steps over buffers.
mlir::func::FuncOp bufferize(mlir::func::FuncOp pure, SavedBlock &saved, CacheBlock &cache,
                             const mlir::SymbolTable &kernels, LoopBodies &bodies);

} // namespace tcc::plan
