// Matrices made of their diagonals.
#include "Axes.h"
#include "Families.h"

namespace tcc::ops {
namespace {

Tensor diagonalMatrices(Tensor x, int64_t offset, int64_t dim1, int64_t dim2) {
  requireRankAtLeast("the input", x, 1);
  int64_t last = x.rank() - 1;
  Ints axes = wrapAxes({dim1, dim2}, x.rank() + 1);
  Expr above = max(offset, 0), below = max(-Expr(offset), 0);
  Tensor column = unsqueeze(pad(x, last, below, above), last + 1);
  Expr size = column.size(last);
  prim::Builder &b = x.builder();
  Tensor matrices = select(equal(b.iota({size, 1}, 0) + offset, b.iota({1, size}, 1)), column, 0);
  Ints order;
  int64_t next = 0;
  for (int64_t axis : axisRange(0, matrices.rank()))
    order.push_back(axis == axes[0] ? last : axis == axes[1] ? last + 1 : next++);
  return transpose(matrices, order);
}

/// A matrix of a vector, or the reverse.
Tensor diag(Tensor x, int64_t offset) {
  if (x.rank() == 1)
    return diagonalMatrices(x, offset, 0, 1);
  requireRank("the input", x, 2);
  Expr row = max(-Expr(offset), 0), column = max(offset, 0);
  Expr count = max(min(x.size(0) - row, x.size(1) - column), 0);
  Tensor square = count == 0 ? slice(slice(x, 0, 0, 0), 1, 0, 0)
                             : slice(slice(x, 0, row, count), 1, column, count);
  // Rows that are one longer each start on the diagonal.
  return flatten(slice(reshape(pad(flatten(square), 0, 0, count), {count, count + 1}), 1, 0, 1));
}

} // namespace

void addDiagonals(OpTable &ops) {
  ops.add("aten::diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
          diagonalMatrices);
  ops.add("aten::diag(Tensor self, int diagonal=0) -> Tensor", diag);
  ops.add("aten::diagflat(Tensor self, int offset=0) -> Tensor",
          [](Tensor x, int64_t offset) { return diag(flatten(x), offset); });
}

} // namespace tcc::ops
