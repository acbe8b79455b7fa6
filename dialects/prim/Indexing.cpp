// Gather and scatter. A scatter uses no atomics: it sorts its indices, and each slice of the
// result then looks up its own updates.
#include "prim/Rules.h"

using namespace mlir;

namespace tcc::prim {

Tensor checkIndex(Tensor indices, const Expr &size, bool wrapNegative) {
  require(isInteger(indices.dtype()), "expected integer indices, not ", nameOf(indices.dtype()));
  Builder &b = indices.builder();
  Tensor wide = convert(indices, DType::I64);
  if (wrapNegative)
    wide = select(wide < 0, wide + b.size(size, DType::I64), wide);
  return b.make<CheckIndexOp>(wide.type(), wide.value(), size);
}

static TensorType gatheredType(TensorType input, TensorType indices, int64_t axis) {
  requireAxis(input, axis);
  requireElements(indices, Elements::Index);
  require(input.getSizes()[axis] != 0 || indices.getNumElements() == 0, "cannot index axis ", axis,
          " of ", input, ", which is empty");
  Shape sizes(input.getSizes().take_front(axis));
  llvm::append_range(sizes, indices.getSizes());
  llvm::append_range(sizes, input.getSizes().drop_front(axis + 1));
  return input.with(sizes);
}

Tensor gather(Tensor x, Tensor indices, int64_t axis) {
  return x.builder().make<GatherOp>(x.type(), x.value(), indices.value(), axis);
}
TensorType GatherOp::typeRule() {
  return gatheredType(getInput().getType(), getIndices().getType(), getAxis());
}
void GatherOp::vjp(Gradients &grads) {
  grads.add(getInput(), scatterAdd(fullLike(grads.use(getInput()), 0), grads.use(getIndices()),
                                   grads.of(getResult()), getAxis()));
}

static TensorType vectorType(TensorType type) { return type.with(type.getNumElements()); }

static Tensor place(Tensor x, Tensor positions) {
  return x.builder().make<PlaceOp>(x.type(), x.value(), positions.value());
}
TensorType PlaceOp::typeRule() {
  TensorType type = vectorType(getInput().getType());
  requireSame(getInput().getType(), type, "the input");
  requireSame(getPositions().getType(), type.with(DType::I64), "the positions");
  return type;
}

static Tensor search(Tensor sorted, Tensor keys, Tensor begin, Tensor end) {
  return keys.builder().make<SearchOp>(keys.type(), sorted.value(), keys.value(),
                                       broadcast(begin, keys.sizes()).value(),
                                       broadcast(end, keys.sizes()).value());
}
TensorType SearchOp::typeRule() {
  TensorType sorted = getSorted().getType();
  require(sorted.getDtype() == DType::I32 || sorted.getDtype() == DType::I64,
          "expected i32 or i64 keys");
  requireSame(sorted, vectorType(sorted).with(getKeys().getType().getDtype()), "the sorted keys");
  TensorType type = getKeys().getType().with(DType::I64);
  requireSame(getBegin().getType(), type, "the begin");
  requireSame(getEnd().getType(), type, "the end");
  return type;
}

TensorType SegmentSumOp::typeRule() {
  TensorType input = getInput().getType();
  requireAxis(input, getAxis());
  requireElements(input, Elements::Number);
  TensorType bounds = vectorType(getBegin().getType()).with(DType::I64);
  requireSame(getBegin().getType(), bounds, "the begin");
  requireSame(getEnd().getType(), bounds, "the end");
  requireSame(getOrder().getType(), bounds.with(input.getSizes()[getAxis()]), "the order");
  return withSize(input, getAxis(), bounds.getNumElements()).with(computeType(input.getDtype()));
}

namespace {

struct Sorted {
  Tensor keys;
  /// Where each key was before.
  Tensor order;

  Sorted moveTo(Tensor positions) const {
    return {place(keys, positions), place(order, positions)};
  }
};

/// Sorts runs of `run` keys: a key's place is the number of keys in its run that go before it.
Sorted sortRuns(const Sorted &from, const Expr &run) {
  Builder &b = from.keys.builder();
  Expr count = from.keys.size(0);
  Expr runs = run == count ? 1 : ceilDiv(count, run);
  Tensor padded =
      pad(from.keys, 0, 0, runs * run - count, identityOf(Reduction::Min, from.keys.dtype()));
  Tensor mine = reshape(padded, {runs, run, 1});
  Tensor other = reshape(padded, {runs, 1, run});
  Tensor isEarlier =
      convert(b.iota({1, 1, run}, 2), DType::I32) < convert(b.iota({1, run, 1}, 1), DType::I32);
  Tensor goesBefore = other < mine + convert(isEarlier, mine.dtype());
  Tensor rank = convert(sum(convert(goesBefore, DType::I32), {2}), DType::I64);
  Tensor positions = reshape(b.iota({runs, 1, 1}, 0) * b.size(run, DType::I64) + rank, runs * run);
  return from.moveTo(slice(positions, 0, 0, count));
}

/// Merges each `ways` neighbouring sorted runs: a key's place is the number of keys in them that
/// go before it.
Sorted mergeRuns(const Sorted &from, int64_t run, const Expr &ways) {
  Builder &b = from.keys.builder();
  Expr count = from.keys.size(0);
  Tensor limit = b.size(count, DType::I64);
  Tensor here = b.iota({count, 1}, 0);
  Tensor own = here / run * run;
  Tensor merged = b.size(ways * run, DType::I64);
  Tensor first = here / merged * merged;
  Tensor begin = minimum(first + b.iota({1, ways}, 1) * run, limit);
  // Ties stay in order.
  Tensor key = reshape(from.keys, {count, 1}) + convert(begin < own, from.keys.dtype());
  Tensor end = search(from.keys, key, begin, minimum(begin + run, limit));
  Tensor passed = sum(select(equal(begin, own), here, end) - begin, {1});
  return from.moveTo(reshape(first + passed, count));
}

/// A stable sort of a vector of indices below `limit`.
Sorted sortIndices(Tensor indices, const Expr &limit) {
  // Counting is quadratic but takes one launch, so it gets as long a run as about 2^26 steps allow.
  constexpr int64_t countingSteps = int64_t(1) << 26;
  constexpr int64_t shortestRun = 256;
  constexpr int64_t mostMerged = 32;
  // With runs this long, one last merge takes however many there are.
  constexpr int64_t longestRun = int64_t(1) << 18;
  Expr count = indices.size(0);
  int64_t most = count.range().max;
  int64_t run =
      std::max(shortestRun, static_cast<int64_t>(llvm::bit_floor<uint64_t>(countingSteps / most)));
  bool fitsI32 = limit.range().max < std::numeric_limits<int32_t>::max();
  Sorted sorted = sortRuns({convert(indices, fitsI32 ? DType::I32 : DType::I64),
                            indices.builder().iota(indices.sizes(), 0)},
                           run >= most ? count : run);
  for (; run < most; run *= mostMerged) {
    if (!count.isConstant() && run >= longestRun)
      return mergeRuns(sorted, run, ceilDiv(count, run));
    sorted = mergeRuns(sorted, run, std::min(mostMerged, llvm::divideCeilSigned(most, run)));
  }
  return sorted;
}

Tensor segmentSum(Tensor x, Tensor order, Tensor begin, Tensor end, int64_t axis) {
  return x.builder().make<SegmentSumOp>(x.type(), x.value(), order.value(), begin.value(),
                                        end.value(), axis);
}

/// One thread walks a segment, so a key that fills whole tiles of the sorted order, as padding does
/// in a batch of text, has those summed side by side first.
Tensor sumEqualKeys(Tensor updates, const Sorted &sorted, Tensor begin, Tensor end, int64_t axis) {
  constexpr int64_t longestWalk = 1024;
  Builder &b = updates.builder();
  Expr count = sorted.keys.size(0);
  if (count.range().max <= longestWalk)
    return segmentSum(updates, sorted.order, begin, end, axis);

  // Near the square root of half the count, which makes the longest walk shortest.
  int64_t expected = std::max(count.typical(), std::min(count.range().max, 8 * longestWalk));
  int64_t tile = int64_t(1) << (llvm::Log2_64(expected) - 1) / 2;
  Expr tiles = floorDiv(count, tile);
  Tensor numbers = b.iota(tiles, 0);
  Tensor isUniform =
      equal(slice(sorted.keys, 0, 0, tiles, tile), slice(sorted.keys, 0, tile - 1, tiles, tile));
  Tensor ofTiles = segmentSum(updates, sorted.order, numbers * tile,
                              select(isUniform, numbers + 1, numbers) * tile, axis);

  Tensor firstTile = (begin + (tile - 1)) / tile;
  Tensor endTile = maximum(end / tile, firstTile);
  return segmentSum(updates, sorted.order, begin, minimum(firstTile * tile, end), axis) +
         segmentSum(ofTiles, numbers, firstTile, endTile, axis) +
         segmentSum(updates, sorted.order, endTile * tile, end, axis);
}

} // namespace

static Tensor scatter(Tensor base, Tensor indices, Tensor updates, int64_t axis, bool add) {
  return base.builder().make<ScatterOp>(base.type(), base.value(), indices.value(), updates.value(),
                                        axis, add);
}
Tensor scatterAdd(Tensor base, Tensor indices, Tensor updates, int64_t axis) {
  if (base.dtype() == DType::Bool)
    return convert(
        scatterAdd(convert(base, DType::I64), indices, convert(updates, DType::I64), axis),
        DType::Bool);
  return scatter(base, indices, updates, axis, /*add=*/true);
}
Tensor scatterReplace(Tensor base, Tensor indices, Tensor updates, int64_t axis) {
  return scatter(base, indices, updates, axis, /*add=*/false);
}
TensorType ScatterOp::typeRule() {
  TensorType base = getBase().getType();
  requireElements(base, getAdd() ? Elements::Number : Elements::Any);
  requireSame(getUpdates().getType(), gatheredType(base, getIndices().getType(), getAxis()),
              "the updates");
  return base;
}
Tensor ScatterOp::decompose(Builder &b) {
  int64_t axis = getAxis();
  Tensor base = b.use(getBase());
  Expr count = getIndices().getType().getNumElements();
  Expr size = base.size(axis);
  if (count == 0)
    return base;
  Tensor updates = reshape(b.use(getUpdates()), withSize(base.type(), axis, count).getSizes());
  Tensor indices =
      minimum(maximum(reshape(b.use(getIndices()), count), 0), b.size(size - 1, DType::I64));
  auto [keys, order] = sortIndices(indices, size);
  Tensor bounds = search(keys, convert(b.iota(size + 1, 0), keys.dtype()),
                         b.constant(0, DType::I64), b.size(count, DType::I64));
  Tensor begin = slice(bounds, 0, 0, size);
  Tensor end = slice(bounds, 0, 1, size);
  if (getAdd()) {
    Tensor sums = sumEqualKeys(updates, {keys, order}, begin, end, axis);
    std::optional<Scalar> filler = constantOf(getBase());
    return convert(filler && filler->toDouble() == 0 ? sums : widen(base) + sums, base.dtype());
  }
  Shape alongAxis(base.rank(), 1);
  alongAxis[axis] = size;
  return select(reshape(end > begin, alongAxis), gather(updates, gather(order, end - 1, 0), axis),
                base);
}
void ScatterOp::vjp(Gradients &grads) {
  Tensor g = grads.of(getResult());
  Tensor indices = grads.use(getIndices());
  Tensor ofUpdates = gather(g, indices, getAxis());
  grads.add(getUpdates(), ofUpdates);
  grads.add(getBase(),
            getAdd() ? g : scatterReplace(g, indices, fullLike(ofUpdates, 0), getAxis()));
}

} // namespace tcc::prim
