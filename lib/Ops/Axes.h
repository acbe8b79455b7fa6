// Rearrangements of axes that several families need.
#pragma once

#include "tcc/Ops/Promotion.h"

#include "llvm/ADT/Sequence.h"

namespace tcc::ops {

/// begin, begin + 1, ..., end - 1
inline Ints axisRange(int64_t begin, int64_t end) {
  return llvm::to_vector<4>(llvm::seq(begin, std::max(begin, end)));
}

inline Shape join(std::initializer_list<ShapeRef> parts) {
  Shape sizes;
  for (ShapeRef part : parts)
    llvm::append_range(sizes, part);
  return sizes;
}

inline Shape withSize(ShapeRef sizes, int64_t axis, const Expr &size) {
  Shape changed(sizes);
  changed[axis] = size;
  return changed;
}

/// Makes one axis of those in [begin, end).
inline Tensor mergeAxes(Tensor x, int64_t begin, int64_t end) {
  ShapeRef sizes = x.sizes();
  return reshape(x, join({sizes.take_front(begin), product(sizes.slice(begin, end - begin)),
                          sizes.drop_front(end)}));
}

inline Tensor flatten(Tensor x) { return mergeAxes(x, 0, x.rank()); }

/// Adds leading axes of size 1 until `x` has at least this rank.
inline Tensor withRank(Tensor x, int64_t rank) {
  return reshape(x, join({Shape(std::max<int64_t>(rank - x.rank(), 0), 1), x.sizes()}));
}

/// An assignment drops the leading dimensions of size 1 that its value has too many.
inline Tensor withoutExtraRank(Tensor values, int64_t rank) {
  while (values.rank() > rank && values.size(0) == 1)
    values = squeeze(values, {0});
  return values;
}

/// A vector as a tensor of this rank that varies along `axis`.
inline Tensor alongAxis(Tensor vector, int64_t axis, int64_t rank) {
  return reshape(vector, withSize(Shape(rank, 1), axis, vector.numElements()));
}

/// The i64 coordinates of `x` along `axis`, with size 1 along the other axes.
inline Tensor coordinates(Tensor x, int64_t axis) {
  return alongAxis(x.builder().iota({x.size(axis)}, 0), axis, x.rank());
}

/// The element of each row along `axis` that `positions` names; the axis keeps size 1. It reads
/// whole rows, but unlike a gather it has an elementwise gradient.
inline Tensor pick(Tensor x, Tensor positions, int64_t axis) {
  return sum(select(equal(coordinates(x, axis), positions), x, 0), {axis});
}

inline void requireSizes(llvm::StringRef name, Tensor x, ShapeRef sizes) {
  if (x.sizes() != sizes)
    fail(name.str(), " must have the sizes ", toString(sizes), ", but has ", toString(x.sizes()));
}

inline void requireRank(llvm::StringRef name, Tensor x, int64_t rank) {
  require(x.rank() == rank, name.str(), " must have rank ", rank, ", but has rank ", x.rank());
}

inline void requireRankAtLeast(llvm::StringRef name, Tensor x, int64_t rank) {
  require(x.rank() >= rank, name.str(), " must have rank ", rank, " or more, but has rank ",
          x.rank());
}

} // namespace tcc::ops
