// Scatters that combine what lands on one element, and writes in row-major order.
#include "Families.h"
#include "Indexing.h"
#include "Ordering.h"
#include "prim/Sorting.h"

namespace tcc::ops {

using prim::Reduction;

Tensor countOccurrences(Tensor positions, const Expr &size) {
  // With few numbers to count, comparing each position with all of them is less work than a sort.
  constexpr int64_t mostCompared = 128;
  if (provablyLessOrEqual(size, mostCompared)) {
    Tensor row = flatten(positions);
    Tensor matches = equal(unsqueeze(row, 0), row.builder().iota({size, 1}, 0));
    if (Tensor isValid = prim::wereInRange(row))
      matches = matches & isValid;
    return flatten(sum(convert(matches, DType::I64), {1}));
  }
  Tensor sorted = prim::sortIndices(flatten(positions), size).keys;
  Tensor ends =
      countUpTo(sorted, convert(positions.builder().iota({size + 1}, 0) - 1, sorted.dtype()));
  return slice(ends, 0, 1, size) - slice(ends, 0, 0, size);
}

// After a sort, a scan that stops at each change of position leaves a result in each last place.
Tensor reduceByPosition(Reduction kind, Tensor positions, Tensor updates, int64_t axis,
                        const Expr &size, const Expr &longest) {
  prim::Builder &b = updates.builder();
  prim::Scalar identity = identityOf(kind, updates.dtype());
  if (positions.size(0) == 0)
    return b.constant(identity, updates.dtype(), withSize(updates.sizes(), axis, size));
  auto [keys, order] = prim::sortIndices(positions, size);
  Tensor running = gather(updates, order, axis);
  for (int64_t step = 1; step < prim::upperBound(longest); step *= 2) {
    Tensor isJoined = alongAxis(equal(keys, shifted(keys, 0, step, -1)), axis, updates.rank());
    Tensor earlier = select(isJoined, shifted(running, axis, step, identity), identity);
    running = combine(kind, earlier, running);
  }
  Tensor ends = countUpTo(keys, convert(b.iota({size}, 0), keys.dtype()));
  Tensor isReached = alongAxis(countOccurrences(positions, size) > 0, axis, updates.rank());
  return select(isReached, gather(running, ends - 1, axis), identity);
}

namespace {

/// Updates that land on the slices of a base.
struct Landing {
  Landing(const Selection &selection, Tensor values, Expr longest)
      : base(widen(selection.merged)), positions(flatten(selection.positions)),
        axis(selection.axis), longest(std::move(longest)) {
    requireSameType(selection.whole, values);
    updates = reshape(broadcast(widen(values), selection.sizes()),
                      withSize(base.sizes(), axis, positions.size(0)));
    arrivals = alongAxis(countOccurrences(positions, base.size(axis)), axis, base.rank());
  }

  Tensor start(bool includeSelf, prim::Scalar identity) const {
    return includeSelf ? base : select(arrivals > 0, identity, base);
  }
  Tensor addTo(Tensor x, Tensor terms) const { return scatterAdd(x, positions, terms, axis); }

  Tensor average(bool includeSelf) const {
    Tensor total = addTo(start(includeSelf, 0), updates);
    Tensor count = maximum(arrivals + includeSelf, 1);
    if (isFloat(total.dtype()))
      return total / convert(count, total.dtype());
    total = convert(total, DType::I64);
    return total / count - convert(rem(total, count) < 0, DType::I64);
  }

  Tensor combined(Reduction kind, bool includeSelf) const {
    Tensor own = start(includeSelf, identityOf(kind, base.dtype()));
    Tensor result = combine(
        kind, own, reduceByPosition(kind, positions, updates, axis, base.size(axis), longest));
    if (kind == Reduction::Prod || !isFloat(base.dtype()))
      return result;
    // Ties share the gradient. PyTorch counts an equal element of the base even if it is left out.
    Tensor baseTies = convert(equal(base, result), base.dtype());
    Tensor updateTies = convert(equal(updates, gather(result, positions, axis)), base.dtype());
    Tensor tied = addTo(start(includeSelf, 0) * baseTies, updates * updateTies);
    return redirect(result, tied / addTo(baseTies, updateTies));
  }

  Tensor base, positions, updates, arrivals;
  int64_t axis;
  Expr longest;
};

Tensor writeReduced(const Selection &selection, Tensor values, const Expr &longest,
                    llvm::StringRef how, bool includeSelf) {
  Landing landing(selection, values, longest);
  Tensor result;
  if (how == "sum" || how == "add")
    result = landing.addTo(landing.start(includeSelf, 0), landing.updates);
  else if (how == "mean")
    result = landing.average(includeSelf);
  else if (how == "prod" || how == "multiply")
    result = landing.combined(Reduction::Prod, includeSelf);
  else if (how == "amax" || how == "max")
    result = landing.combined(Reduction::Max, includeSelf);
  else if (how == "amin" || how == "min")
    result = landing.combined(Reduction::Min, includeSelf);
  else
    fail("unknown reduction '", how.str(), "'");
  return convert(reshape(result, selection.whole.sizes()), selection.whole.dtype());
}

Tensor scatterReduce(OpContext &ctx, Tensor x, int64_t dim, Tensor index,
                     const TensorOrNumber &source, llvm::StringRef how, bool includeSelf) {
  if (index.numElements() == 0)
    return x;
  index = withRank(index, 1);
  Selection selection = byElements(x, dim, index);
  Tensor values =
      source.number() ? ctx.cast(source, x.dtype()) : cutToIndex(*source.tensor(), index);
  return writeReduced(selection, values, index.size(wrapAxis(dim, x.rank())), how, includeSelf);
}

Tensor scatterOntoSelf(OpContext &ctx, Tensor x, int64_t dim, Tensor index,
                       const TensorOrNumber &source, llvm::StringRef how) {
  return scatterReduce(ctx, x, dim, index, source, how, /*includeSelf=*/true);
}

Tensor indexReduce(Tensor x, int64_t dim, Tensor index, Tensor source, llvm::StringRef how,
                   bool includeSelf) {
  Selection selection = bySlices(x, dim, index);
  requireSizes("the source", withRank(source, 1), selection.sizes());
  return writeReduced(selection, source, index.numElements(), how, includeSelf);
}

Tensor put(Tensor x, Tensor index, Tensor source, bool accumulate) {
  require(index.numElements() == source.numElements(), "there are ", index.numElements(),
          " indices for ", source.numElements(), " values");
  Selection selection(x, checked(flatten(index), x.numElements(), /*wrapNegative=*/true), 0);
  selection.merged = flatten(x);
  return selection.write(flatten(source), accumulate);
}

Tensor maskedScatter(Tensor self, Tensor mask, Tensor source) {
  requireSameType(self, source);
  require(mask.dtype() == DType::Bool, "the mask must hold bools, not ", nameOf(mask.dtype()));
  Shape sizes = prim::broadcastShapes(self.sizes(), mask.sizes());
  Tensor isSet = flatten(broadcast(mask, sizes));
  // Counting from 1 gives the other elements something to read, even from an empty source.
  Tensor number = select(isSet, cumsum(convert(isSet, DType::I64), 0), 0);
  Tensor values =
      gather(pad(flatten(source), 0, 1, 0), checked(number, source.numElements() + 1), 0);
  return select(mask, reshape(values, sizes), self);
}

} // namespace

void addScattering(OpTable &ops) {
  ops.add("aten::scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, "
          "bool include_self=True) -> Tensor",
          scatterReduce);
  ops.add("aten::scatter.reduce(Tensor self, int dim, Tensor index, Tensor src, *, str reduce) -> "
          "Tensor",
          scatterOntoSelf);
  ops.add("aten::scatter.value_reduce(Tensor self, int dim, Tensor index, Scalar value, *, "
          "str reduce) -> Tensor",
          scatterOntoSelf);
  ops.add("aten::index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, "
          "bool include_self=True) -> Tensor",
          indexReduce);
  ops.add("aten::put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor",
          put);
  ops.add("aten::masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", maskedScatter);
}

} // namespace tcc::ops
