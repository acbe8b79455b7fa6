#pragma once

#include "kernel/Kernel.h"

namespace tcc::emit {

/// Whether an expression among the attributes of `op` depends on `variable`.
bool mentions(mlir::Operation *op, llvm::StringRef variable);

/// The only effect of a loop, if that is a store whose guards are the same at all points.
kernel::StoreOp switchedStoreOf(kernel::SpaceOp space);

/// The checks of the indices that the terms of a segment read.
llvm::SmallVector<mlir::Operation *> checksWithin(kernel::SegmentOp segment);

/// When each op of a reduction's body can run, and whether once or at every `r`. Stage s + 1 is
/// what needs the reductions of stage s.
class Stages {
public:
  explicit Stages(mlir::Block &body);

  int64_t count() const { return last + 1; }
  llvm::SmallVector<mlir::Operation *> select(int64_t stage, bool varies) const;
  /// The loads at every `r` that a pass makes for these ops, if it has nothing from earlier passes.
  llvm::SmallVector<mlir::Operation *> loadsFor(llvm::ArrayRef<mlir::Operation *> roots) const;
  /// The most words for each element that one stage would hand to later ones.
  int64_t mostWordsKept() const;

private:
  struct Facts {
    int64_t stage = 0;
    bool varies = false;
  };

  int64_t firstNeeded(mlir::Operation *op) const;

  mlir::Block &body;
  llvm::DenseMap<mlir::Operation *, Facts> facts;
  mutable llvm::DenseMap<mlir::Operation *, int64_t> needed;
  int64_t last = 0;
};

} // namespace tcc::emit
