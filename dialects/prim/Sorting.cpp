// A sort compares no neighbours: each key counts the keys that go before it, and is placed there.
#include "prim/Sorting.h"
#include "prim/Rules.h"

using namespace mlir;

namespace tcc::prim {

static TensorType vectorType(TensorType type) { return type.with(type.getNumElements()); }

TensorType PlaceOp::typeRule() {
  TensorType type = vectorType(getInput().getType());
  requireSame(getInput().getType(), type, "the input");
  requireSame(getPositions().getType(), type.with(DType::I64), "the positions");
  return type;
}
void PlaceOp::vjp(Gradients &grads) {
  grads.add(getInput(), gather(grads.of(getResult()), grads.use(getPositions()), 0));
}

Tensor search(Tensor sorted, Tensor keys, Tensor begin, Tensor end) {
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

Tensor flatPositions(Tensor positions, const Expr &columns) {
  if (positions.size(0) == 1)
    return positions;
  Builder &b = positions.builder();
  Shape rows(positions.rank(), 1);
  rows[0] = positions.size(0);
  return b.iota(rows, 0) * b.size(columns, DType::I64) + positions;
}

namespace {

constexpr int64_t shortestRun = 256;

Tensor asVector(Tensor x) { return reshape(x, x.numElements()); }
Scalar largestKey(Tensor keys) { return identityOf(Reduction::Min, keys.dtype()); }

/// Moves each element to its position in its row.
Tensor place(Tensor x, Tensor positions) {
  Tensor vector = asVector(x);
  Tensor flat = asVector(flatPositions(positions, x.size(1)));
  return reshape(x.builder().make<PlaceOp>(vector.type(), vector.value(), flat.value()), x.sizes());
}

Sorted moveTo(const Sorted &from, Tensor positions) {
  return {place(from.keys, positions), place(from.order, positions)};
}

/// How many elements in [begin, end) of each row go before each key.
Tensor countInRange(Tensor sorted, Tensor keys, Tensor begin, Tensor end, Tensor orEqual) {
  auto inWhole = [&](Tensor bound) {
    return flatPositions(broadcast(bound, keys.sizes()), sorted.size(1));
  };
  Tensor isLargest = equal(keys, largestKey(keys));
  Tensor next = keys + convert(orEqual & ~isLargest, keys.dtype());
  Tensor first = inWhole(begin);
  Tensor passed = search(asVector(sorted), next, first, inWhole(end)) - first;
  return select(orEqual & isLargest, end - begin, passed);
}

/// Sorts runs of `run` keys: a key's place is the number of keys in its run that go before it.
Sorted sortRuns(const Sorted &from, const Expr &run) {
  Builder &b = from.keys.builder();
  Expr rows = from.keys.size(0), count = from.keys.size(1);
  Expr runs = run == count ? 1 : ceilDiv(count, run);
  Tensor padded = pad(from.keys, 1, 0, runs * run - count, largestKey(from.keys));
  Tensor mine = reshape(padded, {rows, runs, run, 1});
  Tensor other = reshape(padded, {rows, runs, 1, run});
  Tensor isEarlier =
      convert(b.iota({1, run}, 1), DType::I32) < convert(b.iota({run, 1}, 0), DType::I32);
  Tensor goesBefore = (other < mine) | (equal(other, mine) & isEarlier);
  Tensor rank = convert(sum(convert(goesBefore, DType::I32), {3}), DType::I64);
  Tensor positions =
      reshape(b.iota({runs, 1, 1}, 0) * b.size(run, DType::I64) + rank, {rows, runs * run});
  return moveTo(from, slice(positions, 1, 0, count));
}

/// Merges each `ways` neighbouring sorted runs: a key's place is the number of keys in them that
/// go before it.
Sorted mergeRuns(const Sorted &from, int64_t run, const Expr &ways) {
  Builder &b = from.keys.builder();
  Expr rows = from.keys.size(0), count = from.keys.size(1);
  Tensor limit = b.size(count, DType::I64);
  Tensor here = b.iota({count, 1}, 0);
  Tensor own = here / run * run;
  Tensor merged = b.size(ways * run, DType::I64);
  Tensor first = here / merged * merged;
  Tensor begin = minimum(first + b.iota({1, ways}, 1) * run, limit);
  Tensor key = broadcast(unsqueeze(from.keys, 2), {rows, count, ways});
  // Ties stay in order.
  Tensor before = countInRange(from.keys, key, begin, minimum(begin + run, limit), begin < own);
  Tensor passed = sum(select(equal(begin, own), here - own, before), {2});
  return moveTo(from, reshape(first + passed, {rows, count}));
}

Sorted sortPairs(const Sorted &from) {
  // Counting is quadratic but takes one launch, so it gets as long a run as about 2^26 steps allow.
  constexpr int64_t countingSteps = int64_t(1) << 26;
  constexpr int64_t mostMerged = 32;
  // With runs this long, one last merge takes however many there are.
  constexpr int64_t longestRun = int64_t(1) << 18;
  Expr count = from.keys.size(1);
  int64_t most = count.range().max;
  if (most <= 1 || from.keys.size(0) == 0)
    return from;
  int64_t affordable = countingSteps / most / std::max<int64_t>(from.keys.size(0).hint(), 1);
  int64_t run = std::max(shortestRun, static_cast<int64_t>(llvm::bit_floor<uint64_t>(affordable)));
  Sorted sorted = sortRuns(from, run >= most ? count : run);
  for (; run < most; run *= mostMerged) {
    if (!count.isConstant() && run >= longestRun)
      return mergeRuns(sorted, run, ceilDiv(count, run));
    sorted = mergeRuns(sorted, run, std::min(mostMerged, llvm::divideCeilSigned(most, run)));
  }
  return sorted;
}

/// Long enough for a round of selection to drop three keys in four.
int64_t selectionRun(int64_t count) { return std::max<int64_t>(64, 4 * count); }

} // namespace

Sorted sortRows(Tensor keys) { return sortPairs({keys, keys.builder().iota(keys.sizes(), 1)}); }

Sorted sortIndices(Tensor indices, const Expr &limit) {
  if (Tensor isValid = wereInRange(indices))
    indices = select(isValid, indices, -1);
  bool fitsI32 = limit.range().max < std::numeric_limits<int32_t>::max();
  Sorted sorted = sortRows(unsqueeze(convert(indices, fitsI32 ? DType::I32 : DType::I64), 0));
  return {asVector(sorted.keys), asVector(sorted.order)};
}

bool isWorthSelecting(const Expr &length, const Expr &count) {
  return count.isConstant() && count.constantTerm() <= shortestRun &&
         length.hint() > std::max(shortestRun, 2 * selectionRun(count.constantTerm()));
}

// Only the first `count` of a sorted run can be among the first of the row. Padding comes last
// among equal keys, so it displaces none.
Tensor smallestOfRows(Tensor keys, const Expr &count) {
  Sorted left{keys, keys.builder().iota(keys.sizes(), 1)};
  Expr rows = keys.size(0);
  while (isWorthSelecting(left.keys.size(1), count)) {
    int64_t run = selectionRun(count.constantTerm());
    Expr runs = ceilDiv(left.keys.size(1), run);
    Expr missing = runs * run - left.keys.size(1);
    Sorted sorted = sortRuns(
        {pad(left.keys, 1, 0, missing, largestKey(keys)), pad(left.order, 1, 0, missing)}, run);
    auto heads = [&](Tensor x) {
      return reshape(slice(reshape(x, {rows, runs, run}), 2, 0, count), {rows, runs * count});
    };
    left = {heads(sorted.keys), heads(sorted.order)};
  }
  return slice(sortPairs(left).order, 1, 0, count);
}

Tensor invertRows(Tensor order) { return place(order.builder().iota(order.sizes(), 1), order); }

Tensor countBelow(Tensor sorted, Tensor keys, bool orEqual) {
  Builder &b = keys.builder();
  if (sorted.numElements() == 0)
    return b.constant(0, DType::I64, keys.sizes());
  return countInRange(sorted, keys, b.constant(0, DType::I64), b.size(sorted.size(1), DType::I64),
                      b.constant(orEqual, DType::Bool));
}

} // namespace tcc::prim
