#pragma once

#include "prim/Prim.h"
#include "tcc/Support/Gpu.h"

namespace tcc {

inline constexpr int64_t threadsToFillTheGpu = int64_t(1) << 17;

/// A reduction or a scan, seen as one over the middle of three dimensions. The order of its
/// arithmetic follows from this alone, so neither fusion nor recomputation changes a result.
struct ReductionSpace {
  Expr outer, length, columns;
  /// How many neighbouring elements a thread holds.
  int64_t lanes = 1;
  /// The lanes need not divide a long row. They then start with the row, which suits rows that are
  /// padded in memory, or if `skewed` at the first element that is aligned in a dense tensor.
  bool skewed = false;

  /// Over the axes from `first` to `last` of `sizes`.
  static ReductionSpace of(ShapeRef sizes, int64_t first, int64_t last, int64_t lanes = 1);

  bool isRow() const { return columns == 1; }
  Expr numElements() const { return outer * length * columns; }
  Expr numResults() const { return outer * columns; }
  /// How many threads share one result of a reduction.
  int64_t team() const;
  /// How many elements of a row each of them holds.
  int64_t elementsPerThread() const;
  /// From this length a row may have lanes that do not divide it.
  static constexpr int64_t shortestRagged = 1024;

  bool operator==(const ReductionSpace &) const = default;
};

} // namespace tcc
