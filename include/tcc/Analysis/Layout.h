#pragma once

#include "prim/Prim.h"

namespace tcc {

/// The value that `value` is a view of, through any number of views.
mlir::Value baseOfViews(mlir::Value value);

/// The value whose buffer `value` is, seen through reshapes.
mlir::Value bufferOf(mlir::Value value);

/// Where the elements of a view are in the buffer of `base`.
struct StridedLayout {
  mlir::Value base;
  Expr offset;
  /// 0 along a dimension of size 1.
  Shape strides;
};

/// None if no strides, or only negative ones, describe the view.
std::optional<StridedLayout> findStridedLayout(mlir::Value view);

/// Where a batch of matrices lies in the buffer of `base`, in elements.
struct MatrixLayout {
  mlir::Value base;
  Expr offset, leadingDimension, batchStride;
  /// The elements of a column are neighbours, and not those of a row.
  bool transposed = false;
};

/// How a BLAS library can read `matrices` without a copy, if it can.
std::optional<MatrixLayout> findMatrixLayout(mlir::Value matrices);

/// Where the elements of a view are in its base.
struct Strides {
  Expr offset;
  /// The step from the first element to the next, along each dimension.
  Shape steps;
  /// Whether those steps reach every element.
  bool exact = false;
};

Strides stridesOf(mlir::Value view);

} // namespace tcc
