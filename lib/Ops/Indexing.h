// What the families that read and write at tensor indices share.
#pragma once

#include "Axes.h"
#include "Pointwise.h"

namespace tcc::ops {

/// A user's indices as i64 positions below `size`; see prim::checkIndex.
Tensor checked(Tensor indices, const Expr &size, bool wrapNegative = false);

/// The elements of a tensor that some indices name.
struct Selection {
  Selection(Tensor x, Tensor positions, int64_t axis)
      : whole(x), order(axisRange(0, x.rank())), merged(x), positions(positions), axis(axis) {}

  Shape sizes() const {
    return join(
        {merged.sizes().take_front(axis), positions.sizes(), merged.sizes().drop_front(axis + 1)});
  }

  Tensor read() const { return gather(merged, positions, axis); }

  /// The whole tensor after the write. `values` broadcast to `sizes()`.
  Tensor write(Tensor values, bool accumulate) const {
    requireSameType(whole, values);
    auto scatter = accumulate ? prim::scatterAdd : prim::scatterReplace;
    Tensor written = scatter(merged, positions, broadcast(values, sizes()), axis);
    Shape permuted;
    Ints inverse(order.size());
    for (int64_t i = 0; i < whole.rank(); ++i) {
      permuted.push_back(whole.size(order[i]));
      inverse[order[i]] = i;
    }
    return transpose(reshape(written, permuted), inverse);
  }

  Tensor whole;
  /// `merged` is `whole` with its axes in this order, and the indexed ones made into `axis`.
  Ints order;
  Tensor merged;
  Tensor positions;
  int64_t axis;
};

/// Whole slices along `dim`, as in index_select.
Selection bySlices(Tensor x, int64_t dim, Tensor index, bool wrapNegative = false);
/// One element for each of `index`, whose own coordinates serve for the axes other than `dim`.
Selection byElements(Tensor self, int64_t dim, Tensor index, bool wrapNegative = false);

/// The part of a scatter's source that `index` covers.
Tensor cutToIndex(Tensor source, Tensor index);

/// How often each number below `size` is among `positions`.
Tensor countOccurrences(Tensor positions, const Expr &size);

/// Slice n of the result combines the slices i of `updates` that have positions[i] == n, in their
/// order. No n occurs more than `longest` times. Not for sums, which `scatterAdd` does.
Tensor reduceByPosition(prim::Reduction kind, Tensor positions, Tensor updates, int64_t axis,
                        const Expr &size, const Expr &longest);

} // namespace tcc::ops
