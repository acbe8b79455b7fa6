// When a planned entry uses each of its buffers.
#pragma once

#include "plan/Plan.h"

#include "llvm/ADT/MapVector.h"

namespace tcc::plan {

/// At the largest sizes, or at the typical ones if there is no bound.
int64_t mostOf(const Expr &bytes);

/// Uses of a buffer with too little between them for it to leave the device.
struct Visit {
  /// Slots.
  size_t first, last;
  bool writes = false;
  llvm::SmallVector<mlir::OpOperand *, 2> uses;
};

/// A slot is a step, or a whole loop. Copies can go between slots.
struct Timeline {
  Timeline(mlir::func::FuncOp entry, const mlir::SymbolTable &kernels);

  size_t size() const { return heads.size() - 1; }
  /// The bytes of temporaries in each slot.
  std::vector<int64_t> liveBytes() const;

  /// The first op of each slot and when it starts, in seconds. The last of each is the entry's end.
  std::vector<mlir::Operation *> heads;
  std::vector<double> times;
  llvm::MapVector<mlir::Value, llvm::SmallVector<Visit, 1>> visits;
};

} // namespace tcc::plan
