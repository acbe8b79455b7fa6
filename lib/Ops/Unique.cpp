// The distinct elements of a tensor, and how often each occurs. Their number depends on data.
#include "Families.h"
#include "Indexing.h"
#include "Ordering.h"
#include "prim/Sorting.h"
#include "tcc/Ops/DeviceValues.h"

namespace tcc::ops {
namespace {

/// The order in which a stable sort puts the rows: one pass for each column, from the last.
Tensor lexicalOrder(Tensor matrix) {
  constexpr int64_t mostPasses = 64;
  std::optional<int64_t> columns = matrix.size(1).asConstant();
  require(columns && *columns <= mostPasses, "it can sort slices of a static size up to ",
          mostPasses, ", but these have ", matrix.size(1), " elements");
  Tensor order = matrix.builder().iota({matrix.size(0)}, 0);
  for (int64_t column = matrix.size(1).constantTerm(); column-- > 0;) {
    Tensor keys = gather(orderKeys(flatten(slice(matrix, 1, column, 1))), order, 0);
    order = gather(order, flatten(prim::sortRows(unsqueeze(keys, 0)).order), 0);
  }
  return order;
}

/// The distinct slices along `dim`, the number of each slice among them, and their counts. No NaN
/// equals another.
template <bool Sorts>
std::array<Tensor, 3> distinct(OpContext &ctx, Tensor self, std::optional<int64_t> dim) {
  Tensor x = dim ? withRank(detach(self), 1) : flatten(detach(self));
  int64_t axis = wrapAxis(dim.value_or(0), x.rank());
  Expr length = x.size(axis), count = ctx.recordedSize(axis);
  prim::Builder &b = ctx.builder();
  Ints axes = axisRange(0, x.rank());
  std::rotate(axes.begin(), axes.begin() + axis, axes.begin() + axis + 1);
  Tensor rows = mergeAxes(transpose(x, axes), 1, x.rank());

  Tensor order = Sorts ? lexicalOrder(rows) : b.iota({length}, 0);
  rows = gather(rows, order, 0);
  Tensor differs = reduce(prim::Reduction::Max, notEqual(rows, shifted(rows, 0, 1, 0)), {1});
  Tensor isFirst = flatten(differs) | equal(b.iota({length}, 0), 0);
  Tensor numbers = cumsum(convert(isFirst, DType::I64), 0) - 1;
  Tensor values = gather(x, gather(order, positionsOfNonzero(isFirst, count), 0), axis);
  Tensor inverse = gather(numbers, flatten(prim::invertRows(unsqueeze(order, 0))), 0);
  return {values, dim ? inverse : reshape(inverse, self.sizes()),
          slice(countOccurrences(numbers, length), 0, 0, count)};
}

Tensor countInBins(OpContext &ctx, Tensor self, Tensor weights, const Expr &least) {
  requireRank("the input", self, 1);
  require(isInteger(self.dtype()), "expected integers, but got ", nameOf(self.dtype()));
  prim::Builder &b = ctx.builder();
  Expr bins = ctx.recordedSize(0);
  Tensor x = convert(self, DType::I64);
  Tensor needed = reshape(reduce(prim::Reduction::Max, pad(x, 0, 0, 1, -1), {0}), {}) + 1;
  equate(bins, maximum(needed, b.size(least, DType::I64)), std::nullopt);
  // With no bound, only the first bins can be read; see --tcc-pad-sizes.
  Expr limit = bins.range().max == Interval::unbounded ? int64_t{1} << 62 : bins;
  Tensor positions = checkIndex(x, limit, /*wrapNegative=*/false);
  Tensor terms =
      !weights ? fullLike(x, 1)
               : convert(detach(weights), weights.dtype() == DType::F32 ? DType::F32 : DType::F64);
  return scatterAdd(b.constant(0, terms.dtype(), {bins}), positions, terms, 0);
}

} // namespace

void addUnique(OpTable &ops) {
  std::string wanted = "bool return_inverse=False, bool return_counts=False";
  std::string results = ") -> (Tensor, Tensor, Tensor)";
  ops.add("aten::_unique2(Tensor self, bool sorted=True, " + wanted + results,
          [](OpContext &ctx, Tensor self) { return distinct<true>(ctx, self, std::nullopt); });
  ops.add("aten::unique_dim(Tensor self, int dim, bool sorted=True, " + wanted + results,
          distinct<true>);
  ops.add("aten::unique_dim_consecutive(Tensor self, int dim, " + wanted + results,
          distinct<false>);
  ops.add("aten::unique_consecutive(Tensor self, " + wanted + ", int? dim=None" + results,
          [](OpContext &ctx, Tensor self, Unused, Unused, std::optional<int64_t> dim) {
            return distinct<false>(ctx, self, dim);
          });
  ops.add("aten::bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor",
          countInBins);
}

} // namespace tcc::ops
