// What the families that sort, search and scan share.
#pragma once

#include "Axes.h"

namespace tcc::ops {

/// Integers that order as `x` does. The two zeros are equal, and so are all NaNs, which are
/// largest.
Tensor orderKeys(Tensor x);

/// result[r, k] = matrix[r, positions[r, k]]
Tensor takeInRows(Tensor matrix, Tensor positions);

/// For each of `keys`, how many elements of a sorted vector are less or equal.
Tensor countUpTo(Tensor sorted, Tensor keys);

/// `positions`, which are below `size`. Where `valid` is false they are 0, and the flag for an
/// index out of range is set.
inline Tensor checkedWhere(Tensor valid, Tensor positions, const Expr &size) {
  return checkIndex(select(valid, positions, -1), size, /*wrapNegative=*/false);
}

/// The (row, column) pairs of a triangle, as tril_indices and triu_indices list them.
std::pair<Tensor, Tensor> trianglePositions(prim::Builder &b, const Expr &rows, const Expr &columns,
                                            int64_t offset, bool upper, const Expr &count);

} // namespace tcc::ops
