// Sorting and searching, for scatters and for the ops that order. Keys are i32 or i64, and a matrix
// holds one problem in each row.
#pragma once

#include "prim/Tensor.h"

namespace tcc::prim {

/// A bound on a size, for algorithms whose number of stages grows with its logarithm. An open range
/// gets more elements than any GPU's memory holds.
inline int64_t upperBound(const Expr &size) { return std::min(size.range().max, int64_t(1) << 38); }

struct Sorted {
  Tensor keys;
  /// Where in its row each key was before.
  Tensor order;
};

/// A stable sort of each row.
Sorted sortRows(Tensor keys);
/// Whether each of the integers comes from indices that were all in range. Null if none was
/// checked.
Tensor wereInRange(Tensor indices);
/// A stable sort of a vector of indices below `limit`. One that stands for an index out of range
/// has the key -1, so that a write drops it.
Sorted sortIndices(Tensor indices, const Expr &limit);
/// What a scatter adds to the slices of its base, with one entry for each of its indices.
struct SliceSums {
  /// Each index that occurs is here once, and the other entries are -1.
  Tensor indices;
  /// Zeros where the index is -1.
  Tensor sums;
};
SliceSums sumBySlice(Builder &b, ScatterOp op);

/// Whether `smallestOfRows` does less work than a sort.
bool isWorthSelecting(const Expr &length, const Expr &count);
/// The first `count` columns of the order that `sortRows` gives.
Tensor smallestOfRows(Tensor keys, const Expr &count);
/// See prim.place.
Tensor place(Tensor vector, Tensor positions);

/// The inverse of the permutation in each row.
Tensor invertRows(Tensor order);

/// Positions within the rows of a matrix with this many columns, as positions in the whole.
Tensor flatPositions(Tensor positions, const Expr &columns);
/// For each key, how many elements of the same row of `sorted` are less; with `orEqual`, or equal.
Tensor countBelow(Tensor sorted, Tensor keys, bool orEqual);
/// See prim.search.
Tensor search(Tensor sorted, Tensor keys, Tensor begin, Tensor end);

} // namespace tcc::prim
