// The second step of fusion: roots merge into kernels, the merge that saves most bytes first.
#pragma once

#include "Roots.h"

#include <deque>

namespace tcc::fusion {

/// One launch, or one library call.
struct Group {
  KernelPlan plan;
  /// A small reduction of the results, which the last block to finish runs.
  std::optional<KernelPlan> lastBlock;
};

struct Grouping {
  std::deque<Node> nodes;
  /// In an order in which they can run.
  std::vector<Group> groups;
  /// Why each stored root goes through memory.
  llvm::DenseMap<const Node *, const char *> reasons;
};

Grouping groupRoots(mlir::func::FuncOp function, const Roots &roots);

} // namespace tcc::fusion
