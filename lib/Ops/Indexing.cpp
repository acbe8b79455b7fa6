// Reads and writes at tensor indices. Each becomes a gather or a scatter along one merged axis.
#include "Indexing.h"
#include "Families.h"
#include "tcc/Analysis/Repeats.h"
#include "tcc/Ops/DeviceValues.h"
#include "tcc/Ops/Ensure.h"
#include "tcc/Symbolic/Relations.h"

namespace tcc::ops {

Tensor checked(Tensor indices, const Expr &size, bool wrapNegative) {
  if (indices.numElements() == 0)
    return convert(indices, DType::I64);
  require(indices.dtype() == DType::I64 || indices.dtype() == DType::I32,
          "indices must be i64 or i32, not ", nameOf(indices.dtype()));
  // An index out of range reads element 0, so there must be one.
  prim::Builder &b = indices.builder();
  if (!size.isConstant())
    require(ensure(b, max(isLess(0, size), isAtMost(indices.numElements(), 0)),
                   spell(b, size) + " > 0"),
            "cannot index a dimension that is empty");
  return checkIndex(indices, size, wrapNegative);
}

static bool isMask(Tensor index) { return index && isUnsigned(index.dtype()); }

/// NumPy's advanced indexing, as in x[i, :, j]. A null index is a colon.
static Selection byIndexList(Tensor x, const Tensors &indices) {
  require(std::ssize(indices) <= x.rank(), "there are ", indices.size(), " indices for ", x.rank(),
          " dimensions");
  Ints indexed, others;
  Tensor positions;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    bool isIndexed = axis < std::ssize(indices) && indices[axis];
    (isIndexed ? indexed : others).push_back(axis);
    if (!isIndexed)
      continue;
    Tensor next = checked(indices[axis], x.size(axis), /*wrapNegative=*/true);
    positions = positions ? positions * x.builder().size(x.size(axis), DType::I64) + next : next;
  }
  require(!indexed.empty(), "at least one index must be a tensor");

  // The dimensions of the indices replace neighbouring axes, and otherwise come first.
  bool neighbours = indexed.back() - indexed.front() + 1 == std::ssize(indexed);
  Selection selection(x, positions, neighbours ? indexed.front() : 0);
  if (!neighbours)
    selection.order = llvm::to_vector<4>(llvm::concat<int64_t>(indexed, others));
  selection.merged = mergeAxes(transpose(x, selection.order), selection.axis,
                               selection.axis + std::ssize(indexed));
  return selection;
}

/// The axis at which the only tensor among the indices is, if that is a mask.
static std::optional<int64_t> axisOfLoneMask(const Tensors &indices) {
  const Tensor *mask = llvm::find_if(indices, isMask);
  if (mask == indices.end() || llvm::count_if(indices, [](Tensor i) { return !!i; }) != 1)
    return std::nullopt;
  return mask - indices.begin();
}

/// x[:, mask], where the mask selects `count` places.
static Selection byMask(Tensor x, int64_t axis, Tensor mask, const Expr &count) {
  require(mask.rank() > 0 && axis + mask.rank() <= x.rank(),
          "the mask must have a dimension, and no more than the input has left");
  requireSizes("the mask", mask, x.sizes().slice(axis, mask.rank()));
  Selection selection(x, positionsOfNonzero(mask, count), axis);
  selection.merged = mergeAxes(x, axis, axis + mask.rank());
  return selection;
}

/// Each mask as the coordinates of the `count` places that it selects.
static Tensors withoutMasks(Tensor x, const Tensors &indices, const Expr &count) {
  Tensors expanded;
  for (Tensor index : indices) {
    if (!isMask(index)) {
      expanded.push_back(index);
      continue;
    }
    Selection selection = byMask(x, std::ssize(expanded), index, count);
    for (auto [size, stride] : llvm::zip_equal(index.sizes(), contiguousStrides(index.sizes())))
      expanded.push_back(rem(selection.positions / x.builder().size(max(stride, 1), DType::I64),
                             x.builder().size(max(size, 1), DType::I64)));
  }
  return expanded;
}

/// The axis of x[indices] along which the places that its masks select lie.
static int64_t axisOfMasked(const Tensors &indices) {
  auto isTensor = [](Tensor index) { return static_cast<bool>(index); };
  auto fromFirst = llvm::ArrayRef(indices).drop_until(isTensor);
  bool neighbours = llvm::none_of(fromFirst.drop_while(isTensor), isTensor);
  int64_t rank = 1;
  for (Tensor index : indices)
    if (index && !isMask(index))
      rank = std::max(rank, index.rank());
  return (neighbours ? std::ssize(indices) - std::ssize(fromFirst) : 0) + rank - 1;
}

static Tensor indexTensor(OpContext &ctx, Tensor x, const Tensors &indices) {
  if (std::optional<int64_t> axis = axisOfLoneMask(indices))
    return byMask(x, *axis, indices[*axis], ctx.recordedSize(*axis)).read();
  if (llvm::none_of(indices, isMask))
    return byIndexList(x, indices).read();
  return byIndexList(x, withoutMasks(x, indices, ctx.recordedSize(axisOfMasked(indices)))).read();
}

Selection bySlices(Tensor x, int64_t dim, Tensor index, bool wrapNegative) {
  require(index.rank() <= 1, "the index must be a vector, but has rank ", index.rank());
  Tensor ranked = withRank(x, 1);
  int64_t axis = wrapAxis(dim, x.rank());
  Selection selection(x, checked(flatten(index), ranked.size(axis), wrapNegative), axis);
  selection.merged = ranked;
  return selection;
}

Tensor cutToIndex(Tensor source, Tensor index) {
  source = withRank(source, 1);
  requireRank("the source", source, index.rank());
  for (int64_t axis = 0; axis < index.rank(); ++axis) {
    require(ensureAtMost(source.builder(), index.size(axis), source.size(axis)),
            "the source is smaller than the index in dimension ", axis);
    source = slice(source, axis, 0, index.size(axis));
  }
  return source;
}

Selection byElements(Tensor self, int64_t dim, Tensor index, bool wrapNegative) {
  Tensor x = withRank(self, 1);
  int64_t axis = wrapAxis(dim, x.rank());
  Tensor given = withRank(index, 1);
  requireRank("the index", given, x.rank());
  for (int64_t i = 0; i < x.rank(); ++i)
    require(i == axis || ensureAtMost(x.builder(), given.size(i), x.size(i)), "the index has size ",
            given.size(i), " in dimension ", i, ", where the input has ", x.size(i));

  // An index that was expanded along the outer axes names whole slices, such as rows of features.
  Tensor distinct = withoutRepeats(given);
  auto namesAllOf = [&](int64_t i) { return distinct.size(i) == 1 && given.size(i) == x.size(i); };
  int64_t first = 0, end = x.rank();
  while (first < axis && namesAllOf(first))
    ++first;
  while (end > axis + 1 && namesAllOf(end - 1))
    --end;
  if (end - first < x.rank())
    given = broadcast(reshape(distinct, distinct.sizes().slice(first, end - first)),
                      given.sizes().slice(first, end - first));

  Tensor positions;
  for (int64_t i = first; i < end; ++i) {
    Tensor next =
        i == axis ? checked(given, x.size(i), wrapNegative) : coordinates(given, i - first);
    positions = positions ? positions * x.builder().size(x.size(i), DType::I64) + next : next;
  }
  Selection selection(self, index.rank() == 0 ? reshape(positions, {}) : positions, first);
  selection.merged = mergeAxes(x, first, end);
  return selection;
}

namespace {

Tensor embedding(Tensor weight, Tensor indices, const Expr &padding, bool scaleByFrequency,
                 bool sparse) {
  requireRank("the weight", weight, 2);
  require(!sparse, "sparse=True is not supported; export with dense gradients");
  Tensor positions = checked(indices, weight.size(0));
  Tensor rows = gather(weight, positions, 0);
  if (scaleByFrequency && isFloat(rows.dtype())) {
    Tensor counts = gather(countOccurrences(positions, weight.size(0)), positions, 0);
    Tensor share = widen(rows) / convert(unsqueeze(counts, indices.rank()), widen(rows).dtype());
    rows = redirect(rows, convert(share, rows.dtype()));
  }
  if (provablyLess(padding, 0))
    return rows;
  Tensor isPadding = equal(positions, weight.builder().size(padding, DType::I64));
  return select(unsqueeze(isPadding, indices.rank()), detach(rows), rows);
}

Tensor indexSelect(Tensor x, int64_t dim, Tensor index) {
  Tensor slices = bySlices(x, dim, index).read();
  return x.rank() == 0 ? reshape(slices, {}) : slices;
}

Tensor gatherElements(Tensor x, int64_t dim, Tensor index, bool sparse) {
  require(!sparse, "sparse_grad=True is not supported; export with dense gradients");
  if (index.numElements() == 0) // PyTorch then checks nothing.
    return reshape(slice(flatten(x), 0, 0, 0), index.sizes());
  return byElements(x, dim, index).read();
}

Tensor take(Tensor x, Tensor index) {
  return gather(flatten(x), checked(index, x.numElements(), /*wrapNegative=*/true), 0);
}

Tensor takeAlong(Tensor x, Tensor indices, std::optional<int64_t> dim) {
  if (!dim)
    return take(x, flatten(indices));
  requireRankAtLeast("the input", x, 1);
  requireRank("the index", indices, x.rank());
  int64_t axis = wrapAxis(*dim, x.rank());
  Shape sizes =
      prim::broadcastShapes(withSize(x.sizes(), axis, 1), withSize(indices.sizes(), axis, 1));
  auto expand = [&](Tensor y) { return broadcast(y, withSize(sizes, axis, y.size(axis))); };
  return byElements(expand(x), axis, expand(indices), /*wrapNegative=*/true).read();
}

/// x[:, mask] = values
Tensor putWhere(Tensor x, int64_t axis, Tensor mask, Tensor values, bool accumulate) {
  requireSameType(x, values);
  int64_t after = x.rank() - axis - mask.rank();
  require(after >= 0, "the mask has more dimensions than the input");
  requireSizes("the mask", mask, x.sizes().slice(axis, mask.rank()));
  values = withRank(withoutExtraRank(values, axis + 1 + after), axis + 1 + after);
  if (values.size(axis) != 1)
    return byMask(x, axis, mask, values.size(axis)).write(values, accumulate);
  ShapeRef sizes = values.sizes();
  values = reshape(
      values, join({sizes.take_front(axis), Shape(mask.rank(), 1), sizes.drop_front(axis + 1)}));
  values = broadcast(values, x.sizes());
  if (accumulate)
    values = x.dtype() == DType::Bool ? x | values : x + values;
  return select(reshape(isNonzero(mask), join({mask.sizes(), Shape(after, 1)})), values, x);
}

/// x[mask, i] = values. The file has no symbol for the number of places that the mask selects.
Tensor putBesideMask(Tensor x, const Tensors &indices, Tensor values, bool accumulate) {
  Expr count = 1;
  int64_t kept = x.rank(), indexRank = 1;
  for (Tensor index : llvm::make_filter_range(indices, [](Tensor i) { return !!i; })) {
    kept -= isMask(index) ? index.rank() : 1;
    if (isMask(index) || index.rank() == 0)
      continue;
    indexRank = std::max(indexRank, index.rank());
    count = index.size(-1) == 1 ? count : index.size(-1);
  }
  int64_t rank = kept + indexRank;
  values = withRank(withoutExtraRank(values, rank), rank);
  if (count == 1)
    count = values.size(axisOfMasked(indices));
  if (count == 1)
    count = newDataSize(x.builder());
  return byIndexList(x, withoutMasks(x, indices, count)).write(values, accumulate);
}

Tensor indexPut(Tensor x, const Tensors &indices, Tensor values, bool accumulate) {
  if (std::optional<int64_t> axis = axisOfLoneMask(indices))
    return putWhere(x, *axis, indices[*axis], values, accumulate);
  if (llvm::any_of(indices, isMask))
    return putBesideMask(x, indices, values, accumulate);
  Selection selection = byIndexList(x, indices);
  return selection.write(withoutExtraRank(values, std::ssize(selection.sizes())), accumulate);
}

/// For the ops whose mask, and not their indices, says what is in range.
Tensors clamped(Tensor x, Tensors indices) {
  for (auto [index, size] : llvm::zip(indices, x.sizes()))
    if (index)
      index = maximum(minimum(index, x.builder().size(size - 1, index.dtype())),
                      x.builder().size(-size, index.dtype()));
  return indices;
}

Tensor writeSlices(Tensor x, int64_t dim, Tensor index, Tensor source, bool accumulate) {
  Selection selection = bySlices(x, dim, index);
  requireSizes("the source", withRank(source, 1), selection.sizes());
  return selection.write(source, accumulate);
}

Tensor indexAdd(OpContext &ctx, Tensor x, int64_t dim, Tensor index, Tensor source,
                const Number &alpha) {
  return writeSlices(x, dim, index, scaled(ctx, source, alpha), /*accumulate=*/true);
}

Tensor indexCopy(Tensor x, int64_t dim, Tensor index, Tensor source) {
  return writeSlices(x, dim, index, source, /*accumulate=*/false);
}

Tensor indexFill(OpContext &ctx, Tensor x, int64_t dim, Tensor index, const TensorOrNumber &value) {
  // Marking the slices first keeps a repeated index from counting twice in the value's gradient.
  Selection selection = bySlices(x, dim, index, /*wrapNegative=*/true);
  Tensor none = ctx.builder().constant(0, DType::Bool, {selection.merged.size(selection.axis)});
  Tensor marks = Selection(none, selection.positions, 0).write(ctx.cast(true, DType::Bool), false);
  Tensor mask = alongAxis(marks, selection.axis, selection.merged.rank());
  return reshape(select(mask, ctx.cast(value, x.dtype()), selection.merged), x.sizes());
}

template <bool Accumulate>
Tensor scatterElements(OpContext &ctx, Tensor x, int64_t dim, Tensor index,
                       const TensorOrNumber &source) {
  if (index.numElements() == 0)
    return x;
  index = withRank(index, 1);
  Selection selection = byElements(x, dim, index);
  if (source.number())
    return selection.write(ctx.cast(source, x.dtype()), Accumulate);
  return selection.write(cutToIndex(*source.tensor(), index), Accumulate);
}

Tensor oneHot(Tensor x, const Expr &classes) {
  require(!provablyLess(classes, 1),
          "num_classes must be given, because it decides the result's size");
  Tensor positions = unsqueeze(checked(x, classes), x.rank());
  return convert(equal(positions, x.builder().iota({classes}, 0)), DType::I64);
}

} // namespace

void addIndexing(OpTable &ops) {
  ops.add("aten::embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, "
          "bool scale_grad_by_freq=False, bool sparse=False) -> Tensor",
          embedding);
  addEach(ops, {"index.Tensor", "_unsafe_index.Tensor"},
          "(Tensor self, Tensor?[] indices) -> Tensor", indexTensor);
  ops.add("aten::_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill) "
          "-> Tensor",
          [](OpContext &ctx, Tensor x, Tensor mask, const Tensors &indices, const Number &fill) {
            return select(mask, byIndexList(x, clamped(x, indices)).read(),
                          ctx.cast(fill, x.dtype()));
          });
  ops.add("aten::_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, "
          "Tensor values) -> Tensor",
          [](Tensor x, Tensor mask, const Tensors &indices, Tensor values) {
            return indexPut(x, clamped(x, indices), select(mask, values, 0), /*accumulate=*/true);
          });
  ops.add("aten::index_select(Tensor self, int dim, Tensor index) -> Tensor", indexSelect);
  ops.add("aten::gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
          gatherElements);
  ops.add("aten::take(Tensor self, Tensor index) -> Tensor", take);
  ops.add("aten::take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor", takeAlong);
  ops.add("aten::one_hot(Tensor self, int num_classes=-1) -> Tensor", oneHot);

  addEach(ops, {"index_put", "_unsafe_index_put", "_index_put_impl"},
          "(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, "
          "bool unsafe=False) -> Tensor",
          indexPut);
  ops.add("aten::index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) "
          "-> Tensor",
          indexAdd);
  ops.add("aten::index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor",
          indexCopy);
  addEach(ops, {"index_fill.int_Tensor", "index_fill.int_Scalar"},
          "(Tensor self, int dim, Tensor index, Tensor value) -> Tensor", indexFill);
  ops.add("aten::scatter.src(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
          scatterElements<false>);
  ops.add("aten::scatter.value(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
          scatterElements<false>);
  ops.add("aten::scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
          scatterElements<true>);
}

} // namespace tcc::ops
