// Binary searches, and the ops that list positions by searching a running count.
#include "Factories.h"
#include "Families.h"
#include "Indexing.h"
#include "Ordering.h"
#include "prim/Sorting.h"
#include "tcc/Ops/DeviceValues.h"

#include "tcc/Formats/Limits.h"
#include <cmath>

namespace tcc::ops {

static Tensor asRow(Tensor x) { return withRank(flatten(x), 2); }

Tensor countUpTo(Tensor sorted, Tensor keys) {
  return reshape(prim::countBelow(asRow(sorted), asRow(keys), /*orEqual=*/true), keys.sizes());
}

std::pair<Tensor, Tensor> trianglePositions(prim::Builder &b, const Expr &rows, const Expr &columns,
                                            int64_t offset, bool upper, const Expr &count) {
  Tensor width = b.size(columns, DType::I64);
  auto edge = [&](Tensor row) { return minimum(maximum(row + offset + !upper, 0), width); };
  Tensor edges = edge(b.iota({rows}, 0));
  Tensor ends = cumsum(upper ? width - edges : edges, 0);
  Tensor number = b.iota({count}, 0);
  Tensor row = countUpTo(ends, number);
  return {row, (upper ? width : edge(row)) + number - gather(ends, row, 0)};
}

namespace {

using prim::Reduction;

Tensor searchSorted(OpContext &ctx, Tensor sequence, const TensorOrNumber &self, bool narrow,
                    bool right, std::optional<llvm::StringRef> side, Tensor sorter) {
  require(!side || side == "right" || (side == "left" && !right),
          "side must be 'left' or 'right', and agree with `right`");
  requireRankAtLeast("the sorted sequence", sequence, 1);
  DType common = commonType(ctx, Promotion::Common, {sequence, self});
  Tensor values = ctx.cast(self, common);
  int64_t last = sequence.rank() - 1;
  if (last > 0) {
    requireRank("the input", values, sequence.rank());
    requireSizes("the input", values, withSize(sequence.sizes(), last, values.size(last)));
  }
  Tensor rows = mergeAxes(convert(sequence, common), 0, last);
  if (sorter) {
    requireSizes("the sorter", sorter, sequence.sizes());
    rows = takeInRows(rows, checkIndex(mergeAxes(sorter, 0, last), rows.size(1), false));
  }
  // PyTorch's bisection passes a NaN in the sequence, whatever it looks for.
  Tensor keys = orderKeys(rows);
  keys = select(equal(rows, rows), keys, identityOf(Reduction::Max, keys.dtype()));
  Tensor sought = last > 0 ? mergeAxes(values, 0, last) : asRow(values);
  Tensor found = prim::countBelow(keys, orderKeys(sought), right || side == "right");
  return convert(reshape(found, values.sizes()), narrow ? DType::I32 : DType::I64);
}

Tensor bucketize(OpContext &ctx, const TensorOrNumber &self, Tensor boundaries, bool narrow,
                 bool right) {
  requireRank("the boundaries", boundaries, 1);
  return searchSorted(ctx, boundaries, self, narrow, right, std::nullopt, {});
}

Tensor isIn(OpContext &ctx, const TensorOrNumber &elements, const TensorOrNumber &tested, Unused,
            bool invert) {
  constexpr int64_t mostCompared = 256;
  DType common = commonType(ctx, Promotion::Common, {elements, tested});
  Tensor x = ctx.cast(elements, common);
  Tensor set = flatten(ctx.cast(tested, common));
  Tensor found;
  if (set.size(0).hint() <= mostCompared) {
    found = reduce(Reduction::Max, equal(unsqueeze(x, x.rank()), set), {x.rank()});
  } else {
    Tensor sorted = prim::sortRows(asRow(orderKeys(set))).keys;
    Tensor keys = asRow(orderKeys(x));
    found = (prim::countBelow(sorted, keys, true) > prim::countBelow(sorted, keys, false)) &
            asRow(equal(x, x));
  }
  return reshape(invert ? ~found : found, x.sizes());
}

/// Element i appears repeats[i] times.
Tensor repeatedPositions(Tensor repeats, const Expr &size) {
  requireRank("the repeats", repeats, 1);
  require(isInteger(repeats.dtype()), "the repeats must be integers");
  requireValidSizes(size);
  prim::Builder &b = repeats.builder();
  Tensor counts = convert(repeats, DType::I64), total = reshape(sum(counts, {0}), {});
  if (isUndefined(b, size))
    equate(size, total, std::nullopt);
  Tensor isValid =
      reduce(Reduction::Min, counts >= 0, {0}) & equal(total, b.size(size, DType::I64));
  Tensor positions = countUpTo(cumsum(counts, 0), b.iota({size}, 0));
  return checkedWhere(isValid, positions, counts.size(0));
}

Tensor repeatEachElement(OpContext &ctx, Tensor self, Tensor repeats, std::optional<int64_t> dim) {
  Tensor x = dim ? withRank(self, 1) : flatten(self);
  int64_t axis = wrapAxis(dim.value_or(0), x.rank());
  Tensor counts = broadcast(repeats, {x.size(axis)});
  return gather(x, repeatedPositions(counts, ctx.recordedSize(axis)), axis);
}

Tensor firstNonzero(Tensor x, const Expr &size, int64_t filler) {
  requireValidSizes(size);
  prim::Builder &b = x.builder();
  if (x.rank() == 0 || x.numElements() == 0)
    return b.constant(filler, DType::I64, {size, x.rank()});
  Tensor seen = cumsum(convert(flatten(isNonzero(x)), DType::I64), 0);
  Tensor position = countUpTo(seen, b.iota({size, 1}, 0));
  Tensors columns;
  for (auto [extent, stride] : llvm::zip_equal(x.sizes(), contiguousStrides(x.sizes())))
    columns.push_back(rem(position / b.size(stride, DType::I64), b.size(extent, DType::I64)));
  return select(position < b.size(x.numElements(), DType::I64), concat(columns, 1), filler);
}

/// The ascending tuples of positions are found among all tuples.
Tensor combinations(OpContext &ctx, Tensor x, int64_t length, bool mayRepeat) {
  requireRank("the input", x, 1);
  require(length >= 0, "r must not be negative, but is ", length);
  require(length <= static_cast<int64_t>(limits::rank), "r must be at most ", limits::rank);
  if (length == 0)
    return slice(x, 0, 0, 0);
  Tensor isAscending = ctx.builder().constant(1, DType::Bool, Shape(length, x.size(0)));
  for (int64_t axis = 1; axis < length; ++axis)
    isAscending = isAscending & (coordinates(isAscending, axis - 1) <
                                 coordinates(isAscending, axis) + (mayRepeat ? 1 : 0));
  Expr count = ctx.recordedSize(0);
  if (isUndefined(ctx.builder(), count))
    equate(count, reshape(sum(convert(flatten(isAscending), DType::I64), {0}), {}),
           isAscending.numElements());
  return gather(x, firstNonzero(isAscending, count, 0), 0);
}

Expr lowerTriangleSize(const Expr &rows, const Expr &columns, const Expr &offset) {
  Expr firstPartial = min(max(-offset, 0), rows);
  Expr firstFull = min(max(columns - offset - 1, firstPartial), rows);
  Expr partial = firstFull - firstPartial;
  return partial * (firstPartial + offset + 1) + floorDiv(partial * (partial - 1), 2) +
         (rows - firstFull) * columns;
}

template <bool Upper>
Tensor triangleIndices(OpContext &ctx, const Expr &rows, const Expr &columns, int64_t offset,
                       std::optional<DType> dtype) {
  requireValidSizes({rows, columns});
  Expr count = Upper ? rows * columns - lowerTriangleSize(rows, columns, Expr(offset) - 1)
                     : lowerTriangleSize(rows, columns, offset);
  auto [row, column] = trianglePositions(ctx.builder(), rows, columns, offset, Upper, count);
  return convert(prim::concat({asRow(row), asRow(column)}, 0), dtype.value_or(DType::I64));
}

Tensor histogram(OpContext &ctx, Tensor self, int64_t bins, const Number &min, const Number &max) {
  require(bins > 0, "bins must be positive, but is ", bins);
  require(min.toDouble() <= max.toDouble() && std::isfinite(max.toDouble() - min.toDouble()),
          "the range from ", min.toDouble(), " to ", max.toDouble(), " is empty or not finite");
  Tensor x = flatten(isFloat(self.dtype()) ? widen(detach(self)) : convert(self, DType::I64));
  bool fromData = min.equals(max.toDouble());
  Tensor low = fromData ? reduce(Reduction::Min, x, {0}) : ctx.cast(min, x.dtype());
  Tensor high = fromData ? reduce(Reduction::Max, x, {0}) : ctx.cast(max, x.dtype());
  Tensor margin = convert(equal(low, high), x.dtype());
  low = low - margin;
  high = high + margin;
  Tensor bin = minimum(convert((x - low) * bins / (high - low), DType::I64), bins - 1);
  // One more bin takes what is out of range.
  bin = select((x >= low) & (x <= high), bin, bins);
  if (fromData)
    bin = checkedWhere(isFinite(low) & isFinite(high), bin, Expr(bins) + 1);
  return convert(slice(countOccurrences(bin, Expr(bins) + 1), 0, 0, bins), self.dtype());
}

} // namespace

void addSearching(OpTable &ops) {
  addEach(ops, {"searchsorted.Tensor", "searchsorted.Scalar"},
          "(Tensor sorted_sequence, Tensor self, *, bool out_int32=False, bool right=False, "
          "str? side=None, Tensor? sorter=None) -> Tensor",
          searchSorted);
  addEach(ops, {"bucketize.Tensor", "bucketize.Scalar"},
          "(Tensor self, Tensor boundaries, *, bool out_int32=False, bool right=False) -> Tensor",
          bucketize);
  std::string options = ", *, bool assume_unique=False, bool invert=False) -> Tensor";
  ops.add("aten::isin.Tensor_Tensor(Tensor elements, Tensor test_elements" + options, isIn);
  ops.add("aten::isin.Tensor_Scalar(Tensor elements, Scalar test_element" + options, isIn);
  ops.add("aten::isin.Scalar_Tensor(Scalar element, Tensor test_elements" + options, isIn);
  ops.add("aten::histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor",
          histogram);

  ops.add("aten::repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None) -> Tensor",
          [](OpContext &ctx, Tensor repeats) {
            return convert(repeatedPositions(repeats, ctx.recordedSize(0)), repeats.dtype());
          });
  ops.add("aten::repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, "
          "SymInt? output_size=None) -> Tensor",
          repeatEachElement);
  ops.add("aten::nonzero_static(Tensor self, *, SymInt size, int fill_value=-1) -> Tensor",
          firstNonzero);
  ops.add("aten::combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor",
          combinations);
  std::string triangle = withOptions("int row, int col, int offset=0");
  addEach(ops, {"tril_indices"}, triangle, triangleIndices<false>);
  addEach(ops, {"triu_indices"}, triangle, triangleIndices<true>);
}

} // namespace tcc::ops
