// Sorts, and the ops that pick elements by rank. Equal elements keep their order in all of them.
#include "Ordering.h"
#include "Families.h"
#include "Pointwise.h"
#include "prim/Sorting.h"
#include "tcc/Ops/Ensure.h"

namespace tcc::ops {

Tensor orderKeys(Tensor x) {
  DType keyType = byteWidth(x.dtype()) == 8 ? DType::I64 : DType::I32;
  if (!isFloat(x.dtype()))
    return convert(x, keyType);
  Tensor wide = widen(detach(x));
  if (byteWidth(x.dtype()) == 2) // Narrow keys sort in half the passes.
    keyType = DType::I16;
  prim::Scalar largest = identityOf(prim::Reduction::Min, keyType);
  Tensor magnitude = bitcast(abs(keyType == DType::I16 ? detach(x) : wide), keyType);
  Tensor keys = select(isNan(wide), largest, select(wide < 0, -magnitude, magnitude));
  return keyType == DType::I16 ? convert(keys, DType::I32) : keys;
}

Tensor takeInRows(Tensor matrix, Tensor positions) {
  return gather(flatten(matrix), prim::flatPositions(positions, matrix.size(1)), 0);
}

namespace {

using prim::Reduction;
using WithPositions = std::pair<Tensor, Tensor>;

/// A tensor as a matrix whose rows run along one of its dimensions.
class Rows {
public:
  Rows(Tensor x, int64_t dim) : rank(x.rank()), axis(wrapAxis(dim, rank)) {
    Tensor swapped = swapAxes(withRank(x, 1), axis, last());
    batch = Shape(swapped.sizes().drop_back());
    matrix = mergeAxes(swapped, 0, last());
  }

  Expr length() const { return matrix.size(1); }
  void requireElements() const {
    require(ensureLess(matrix.builder(), 0, length()), "the dimension has no elements");
  }

  /// Puts rows of any length back in the place of the dimension.
  Tensor restore(Tensor rows) const {
    return swapAxes(reshape(rows, join({batch, rows.size(1)})), axis, last());
  }
  Tensor restoreWhole(Tensor rows) const { return rank == 0 ? reshape(rows, {}) : restore(rows); }
  Tensor restoreColumn(Tensor column, bool keep) const {
    return keep && rank > 0 ? restore(column) : squeeze(restore(column), {axis});
  }

  /// One element of each row, and where it is.
  WithPositions choose(Tensor position, bool keep) const {
    Tensor value = takeInRows(matrix, position);
    if (isFloat(value.dtype()))
      value = redirect(value, pick(matrix, position, 1));
    return {restoreColumn(value, keep), restoreColumn(position, keep)};
  }

  Tensor matrix;

private:
  int64_t last() const { return std::max<int64_t>(rank - 1, 0); }

  int64_t rank, axis;
  Shape batch;
};

Tensor keysOf(Tensor x, bool descending) { return descending ? ~orderKeys(x) : orderKeys(x); }

WithPositions sortMatrix(Tensor matrix, bool descending) {
  Tensor order = prim::sortRows(keysOf(matrix, descending)).order;
  Tensor values = takeInRows(matrix, order);
  if (!isFloat(matrix.dtype()))
    return {values, order};
  // A gather's gradient would sort again. This scatter is never run, and its gradient is a gather.
  Tensor places = prim::flatPositions(prim::invertRows(order), matrix.size(1));
  Tensor placed = scatterAdd(fullLike(flatten(matrix), 0), places, matrix, 0);
  return {redirect(values, reshape(placed, matrix.sizes())), order};
}

WithPositions sortAlong(Tensor x, int64_t dim, bool descending) {
  Rows rows(x, dim);
  auto [values, order] = sortMatrix(rows.matrix, descending);
  return {rows.restoreWhole(values), rows.restoreWhole(order)};
}

WithPositions topK(Tensor x, const Expr &k, int64_t dim, bool largest) {
  Rows rows(x, dim);
  require(ensureAtMost(x.builder(), 0, k) && ensureAtMost(x.builder(), k, rows.length()),
          "k must be between 0 and ", rows.length(), ", but is ", k);
  if (x.rank() == 0)
    return {x, x.builder().constant(0, DType::I64)};
  if (k == 1 && rows.length() != 1)
    return rows.choose(argReduce(Reduction::Min, keysOf(rows.matrix, largest), 1), /*keep=*/true);
  if (prim::isWorthSelecting(rows.length(), k)) {
    Tensor order = prim::smallestOfRows(keysOf(rows.matrix, largest), k);
    return {rows.restore(takeInRows(rows.matrix, order)), rows.restore(order)};
  }
  auto [values, order] = sortMatrix(rows.matrix, largest);
  return {rows.restore(slice(values, 1, 0, k)), rows.restore(slice(order, 1, 0, k))};
}

WithPositions kthValue(Tensor x, const Expr &k, int64_t dim, bool keep) {
  Rows rows(x, dim);
  require(ensureAtMost(x.builder(), 1, k) && ensureAtMost(x.builder(), k, rows.length()),
          "k must be between 1 and ", rows.length(), ", but is ", k);
  return rows.choose(slice(prim::smallestOfRows(orderKeys(rows.matrix), k), 1, k - 1, 1), keep);
}

/// How many elements of each row are not NaN.
Tensor countNumbers(Tensor matrix) { return sum(convert(equal(matrix, matrix), DType::I64), {1}); }

/// The lower of the two middle elements. Unless they are ignored, the first NaN stands for it.
template <bool IgnoreNan> WithPositions medianAlong(Tensor x, int64_t dim, bool keep) {
  Rows rows(x, dim);
  rows.requireElements();
  Tensor numbers = countNumbers(rows.matrix);
  Tensor middle = maximum(numbers - 1, 0) / 2;
  if (!IgnoreNan)
    middle = select(numbers < x.builder().size(rows.length(), DType::I64), numbers, middle);
  return rows.choose(takeInRows(prim::sortRows(orderKeys(rows.matrix)).order, middle), keep);
}

/// Here equal elements share the gradient.
template <bool IgnoreNan> Tensor medianOfAll(Tensor self) {
  if (self.numElements() == 0) {
    require(isFloat(self.dtype()), "there is no median of no integers");
    return self.builder().constant(notANumber, self.dtype());
  }
  Tensor x = flatten(self);
  Tensor value = medianAlong<IgnoreNan>(detach(x), 0, false).first;
  if (!isFloat(x.dtype()))
    return value;
  Tensor isChosen = equal(orderKeys(x), orderKeys(value));
  Tensor count = sum(convert(isChosen, computeType(x.dtype())), {0});
  Tensor average = sum(select(isChosen, widen(x), 0), {0}) / count;
  return redirect(value, reshape(convert(average, x.dtype()), {}));
}

/// The smallest of the most frequent values, at its last position.
WithPositions mostFrequent(Tensor x, int64_t dim, bool keep) {
  Rows rows(x, dim);
  rows.requireElements();
  auto [keys, order] = prim::sortRows(orderKeys(rows.matrix));
  Tensor equalBefore = coordinates(keys, 1) - prim::countBelow(keys, keys, /*orEqual=*/false);
  // No NaN equals another.
  if (isFloat(x.dtype()))
    equalBefore = select(equal(keys, identityOf(Reduction::Min, keys.dtype())), 0, equalBefore);
  return rows.choose(takeInRows(order, argReduce(Reduction::Max, equalBefore, 1)), keep);
}

/// The elements of sorted rows at ranks that need not be whole.
Tensor interpolate(Tensor sorted, Tensor ranks, Tensor isValid, llvm::StringRef method) {
  auto at = [&](Tensor whole) {
    Tensor last = sorted.builder().size(sorted.size(1) - 1, DType::I64);
    Tensor positions = minimum(convert(whole, DType::I64), last);
    return takeInRows(sorted, checkedWhere(isValid, positions, sorted.size(1)));
  };
  if (method == "lower")
    return at(floor(ranks));
  if (method == "higher")
    return at(ceil(ranks));
  if (method == "nearest")
    return at(roundToEven(ranks));
  require(method == "linear" || method == "midpoint", "unknown interpolation '", method.str(), "'");
  Tensor weight = method == "linear" ? ranks - floor(ranks) : fullLike(ranks, 0.5);
  Tensor below = at(floor(ranks)), above = at(ceil(ranks));
  Tensor isNear = weight < 0.5;
  return fma(select(isNear, weight, weight - 1), above - below, select(isNear, below, above));
}

template <bool IgnoreNan>
Tensor quantile(OpContext &ctx, Tensor self, const TensorOrNumber &q, std::optional<int64_t> dim,
                bool keep, llvm::StringRef method) {
  require(!q.number() || (q.number()->toDouble() >= 0 && q.number()->toDouble() <= 1),
          "q must be between 0 and 1");
  Tensor x = widenFloat(self);
  Tensor shares = ctx.cast(q, x.dtype());
  require(shares.rank() <= 1, "q must be a number or a vector, but has rank ", shares.rank());
  Rows rows(dim ? x : flatten(x), dim.value_or(0));
  rows.requireElements();

  Tensor row = withRank(flatten(shares), 2);
  Tensor last = ctx.cast(rows.length() - 1, x.dtype());
  Tensor lastNumber = convert(countNumbers(rows.matrix) - 1, x.dtype());
  Tensor ranks = IgnoreNan ? select(lastNumber < 0, 0, row * lastNumber)
                           : select(lastNumber < last, last, row * last);
  Tensor values =
      interpolate(sortMatrix(rows.matrix, false).first, ranks, (row >= 0) & (row <= 1), method);

  int64_t axis = wrapAxis(dim.value_or(0), x.rank());
  Ints order{axis};
  Tensor restored = rows.restore(values);
  llvm::append_range(order, axisRange(0, axis));
  llvm::append_range(order, axisRange(axis + 1, restored.rank()));
  Shape sizes(shares.sizes());
  for (int64_t i : axisRange(0, x.rank())) {
    bool isReduced = !dim || i == axis;
    if (keep || !isReduced)
      sizes.push_back(isReduced ? Expr(1) : x.size(i));
  }
  return convert(reshape(transpose(restored, order), sizes), self.dtype());
}

template <bool IgnoreNan> void addRankStatistics(OpTable &ops) {
  std::string prefix = IgnoreNan ? "nan" : "";
  addEach(ops, {prefix + "median"}, "(Tensor self) -> Tensor", medianOfAll<IgnoreNan>);
  addEach(ops, {prefix + "median.dim"},
          "(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)", medianAlong<IgnoreNan>);
  addEach(ops, {prefix + "quantile", prefix + "quantile.scalar"},
          "(Tensor self, Tensor q, int? dim=None, bool keepdim=False, *, "
          "str interpolation=\"linear\") -> Tensor",
          quantile<IgnoreNan>);
}

} // namespace

void addOrdering(OpTable &ops) {
  ops.add("aten::sort(Tensor self, int dim=-1, bool descending=False) -> (Tensor, Tensor)",
          sortAlong);
  ops.add("aten::sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False) -> "
          "(Tensor, Tensor)",
          [](Tensor x, Unused, int64_t dim, bool down) { return sortAlong(x, dim, down); });
  ops.add("aten::argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor",
          [](Tensor x, int64_t dim, bool down) { return sortAlong(x, dim, down).second; });
  ops.add("aten::argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False) -> "
          "Tensor",
          [](Tensor x, Unused, int64_t dim, bool down) { return sortAlong(x, dim, down).second; });
  ops.add("aten::msort(Tensor self) -> Tensor",
          [](Tensor x) { return sortAlong(x, 0, false).first; });
  ops.add("aten::topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) -> "
          "(Tensor, Tensor)",
          topK);
  ops.add("aten::kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False) -> "
          "(Tensor, Tensor)",
          kthValue);
  ops.add("aten::mode(Tensor self, int dim=-1, bool keepdim=False) -> (Tensor, Tensor)",
          mostFrequent);
  addRankStatistics<false>(ops);
  addRankStatistics<true>(ops);
}

} // namespace tcc::ops
