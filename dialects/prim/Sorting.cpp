// Short rows are sorted in one kernel: each key counts the keys that go before it, and is placed
// there. Longer ones are a prim.sort.
#include "prim/Sorting.h"
#include "prim/Bounds.h"
#include "prim/Rules.h"
#include "prim/Target.h"

#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

namespace tcc::prim {

static TensorType vectorType(TensorType type) { return type.with(type.getNumElements()); }

Tensor place(Tensor vector, Tensor positions) {
  return vector.builder().make<PlaceOp>(vector.type(), vector.value(), positions.value());
}
TensorType PlaceOp::typeRule() {
  TensorType type = vectorType(getInput().getType());
  requireSame(getInput().getType(), type, "the input");
  requireSame(getPositions().getType(), type.with(DType::I64), "the positions");
  return type;
}
void PlaceOp::vjp(Gradients &grads) {
  grads.add(getInput(), gather(grads.of(getResult()), grads.use(getPositions()), 0));
}

TensorTypes SortOp::typeRule() {
  TensorType keys = getKeys().getType();
  require(keys.getRank() == 2 && llvm::is_contained({DType::I32, DType::I64}, keys.getDtype()),
          "expected a matrix of i32 or i64 keys");
  require(getBits() > 0 && getBits() <= 8 * byteWidth(keys.getDtype()), "keys of ",
          nameOf(keys.getDtype()), " cannot have ", getBits(), " bits");
  return {keys, keys.with(DType::I64)};
}
Expr SortOp::flops() { return 0; }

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

/// Counting is quadratic but takes one launch. It is for rows up to this long, and for longer ones
/// while all of them take at most so many comparisons, which is about the time of three launches.
constexpr int64_t alwaysCounted = 256, mostComparisons = int64_t(1) << 26;

/// Fewer fit into three launches on a CPU. A region that is still being built has no target.
int64_t comparisonsAllowed(Builder &b) {
  Operation *parent = b.getBlock()->getParentOp();
  if (!parent || !parent->getParentOfType<ModuleOp>())
    return mostComparisons;
  TargetAttr target = targetOf(parent);
  return std::min(mostComparisons, 3 * target.getLaunchNanoseconds() * target.getSingleGigaflops());
}

Tensor asVector(Tensor x) { return reshape(x, x.numElements()); }
Scalar largestKey(Tensor keys) { return identityOf(Reduction::Min, keys.dtype()); }

/// Moves each element to its position in its row.
Tensor placeInRows(Tensor x, Tensor positions) {
  return reshape(place(asVector(x), asVector(flatPositions(positions, x.size(1)))), x.sizes());
}

/// Sorts by key, and equal keys by their `order`, in which no two are equal.
Sorted sortByCounting(const Sorted &from, const Expr &orderLimit) {
  Tensor order =
      convert(from.order, orderLimit.range().max <= llvm::maxIntN(32) ? DType::I32 : DType::I64);
  Tensor mine = unsqueeze(from.keys, 2), other = unsqueeze(from.keys, 1);
  Tensor goesBefore =
      (other < mine) | (equal(other, mine) & (unsqueeze(order, 1) < unsqueeze(order, 2)));
  Tensor ranks = convert(squeeze(sum(convert(goesBefore, DType::I32), {2}), {2}), DType::I64);
  return {placeInRows(from.keys, ranks), placeInRows(from.order, ranks)};
}

Sorted sortWithin(Tensor keys, const std::optional<Bounds> &bounds) {
  Builder &b = keys.builder();
  int64_t most = keys.size(1).range().max, rows = std::max<int64_t>(keys.size(0).hint(), 1);
  if (most <= 1 || keys.size(0) == 0)
    return {keys, b.iota(keys.sizes(), 1)};
  if (most <= std::max(alwaysCounted, comparisonsAllowed(b) / most / rows))
    return sortByCounting({keys, b.iota(keys.sizes(), 1)}, most);

  int64_t least = identityOf(Reduction::Max, keys.dtype()).toInteger();
  int64_t largest = largestKey(keys).toInteger();
  if (bounds) {
    least = std::max(least, bounds->least.range().min);
    largest = std::clamp(bounds->most.range().max, least, largest);
  }
  int64_t bits = llvm::bit_width(static_cast<uint64_t>(largest) - static_cast<uint64_t>(least));
  auto op = b.makeOp<SortOp>(TypeRange{keys.type(), keys.type()}, keys.value(), least,
                             std::max<int64_t>(bits, 1));
  return {b.use(op.getSorted()), b.use(op.getOrder())};
}

/// A round of selection leaves `count` groups of this many keys, few enough to sort by counting.
int64_t groupSizeFor(int64_t count) {
  constexpr uint64_t mostCandidates = 768;
  return std::clamp<int64_t>(llvm::bit_floor(mostCandidates / std::max<int64_t>(count, 1)), 4, 64);
}

} // namespace

Sorted sortRows(Tensor keys) { return sortWithin(keys, boundsOf(keys.value())); }

Sorted sortIndices(Tensor indices, const Expr &limit) {
  Tensor isValid = wereInRange(indices);
  if (isValid)
    indices = select(isValid, indices, -1);
  bool fitsI32 = limit.range().max < std::numeric_limits<int32_t>::max();
  Sorted sorted = sortWithin(unsqueeze(convert(indices, fitsI32 ? DType::I32 : DType::I64), 0),
                             Bounds{isValid ? -1 : 0, limit - 1});
  return {asVector(sorted.keys), asVector(sorted.order)};
}

bool isWorthSelecting(const Expr &length, const Expr &count) {
  return count.isConstant() && count != 0 && count.constantTerm() <= alwaysCounted &&
         length.hint() >
             std::max(alwaysCounted, 2 * count.constantTerm() * groupSizeFor(count.constantTerm()));
}

// The smallest keys lie in the groups with the smallest minima, which are found in the same way.
// Padding comes last among equal keys, so it displaces none.
Tensor smallestOfRows(Tensor keys, const Expr &count) {
  if (!isWorthSelecting(keys.size(1), count))
    return slice(sortRows(keys).order, 1, 0, count);
  Builder &b = keys.builder();
  int64_t size = groupSizeFor(count.constantTerm());
  Expr rows = keys.size(0), groups = max(ceilDiv(keys.size(1), size), count);
  Tensor padded = pad(keys, 1, 0, groups * size - keys.size(1), largestKey(keys));
  Tensor minima = reduce(Reduction::Min, reshape(padded, {rows, groups, size}), {2});
  Tensor chosen = smallestOfRows(squeeze(minima, {2}), count);

  Tensor places =
      reshape(unsqueeze(chosen, 2) * size + b.iota(Expr(size), 0), {rows, count * size});
  Tensor candidates = gather(asVector(padded), flatPositions(places, groups * size), 0);
  return slice(sortByCounting({candidates, places}, groups * size).order, 1, 0, count);
}

Tensor invertRows(Tensor order) {
  return placeInRows(order.builder().iota(order.sizes(), 1), order);
}

Tensor countBelow(Tensor sorted, Tensor keys, bool orEqual) {
  Builder &b = keys.builder();
  if (sorted.numElements() == 0)
    return b.constant(0, DType::I64, keys.sizes());
  Tensor length = b.size(sorted.size(1), DType::I64);
  Tensor first = flatPositions(b.constant(0, DType::I64, keys.sizes()), sorted.size(1));
  auto countLess = [&](Tensor limits) {
    return search(asVector(sorted), limits, first, first + length) - first;
  };
  if (!orEqual)
    return countLess(keys);
  Tensor isLargest = equal(keys, largestKey(keys));
  return select(isLargest, length, countLess(keys + convert(~isLargest, keys.dtype())));
}

} // namespace tcc::prim
