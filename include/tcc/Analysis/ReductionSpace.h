#pragma once

#include "prim/Prim.h"

namespace tcc {

/// A reduction or a scan, seen as one over the middle of three dimensions.
struct ReductionSpace {
  Expr outer, length, columns;
  /// That of prim.reduce. A scan has none.
  mlir::Attribute order;

  /// Over the axes from `first` to `last` of `sizes`.
  static ReductionSpace of(ShapeRef sizes, int64_t first, int64_t last,
                           mlir::Attribute order = {}) {
    return {product(sizes.take_front(first)), product(sizes.slice(first, last - first + 1)),
            product(sizes.drop_front(last + 1)), order};
  }

  bool isRow() const { return columns == 1; }
  Expr numElements() const { return outer * length * columns; }
  Expr numResults() const { return outer * columns; }

  bool operator==(const ReductionSpace &) const = default;
};

/// The first of the neighbouring axes that end those of `op`.
inline int64_t startOfInnermostAxes(prim::ReduceOp op) {
  int64_t first = op.getAxes().back();
  while (first > op.getAxes().front() && (llvm::is_contained(op.getAxes(), first - 1) ||
                                          op.getInput().getType().getSizes()[first - 1] == 1))
    --first;
  return first;
}

} // namespace tcc
