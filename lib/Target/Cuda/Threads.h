// How the threads of a block share a reduction. The choice of its order, the schedule of its kernel
// and the emitters must agree on this.
#pragma once

#include "kernel/Kernel.h"
#include "tcc/Analysis/ReductionSpace.h"

namespace tcc {

inline constexpr int64_t warpSize = 32;
/// The most elements of a row that one thread keeps.
inline constexpr int64_t mostInRegisters = 24;

/// The order of the arithmetic follows from this alone. Kernel.td describes the fields.
struct ThreadLayout : ReductionSpace {
  /// With the vector width of the space's order, or one if it has none.
  ThreadLayout(const ReductionSpace &space, prim::TargetAttr target);

  prim::TargetAttr target;
  int64_t vectorWidth = 1;
  bool peeled = false;
  int64_t threadsOfRow = 0;

  kernel::OrderAttr toOrder() const {
    return kernel::OrderAttr::get(target.getContext(), vectorWidth, peeled, threadsOfRow);
  }
  /// How many threads share one result of a reduction.
  int64_t threadsPerReduction() const;
  /// How many elements of a row each of them holds.
  int64_t elementsPerThread() const;
  /// From this length a row may have a vector width that does not divide it.
  static constexpr int64_t shortestRagged = 1024;
};

} // namespace tcc
