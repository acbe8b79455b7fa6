#include "tcc/Analysis/Repeats.h"

#include "tcc/Analysis/Formulas.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
namespace {

/// How many ops one search may look at, which keeps a pass linear.
constexpr int searchSteps = 48;

/// `small` broadcasts to `from`. The result broadcasts to `from` reshaped to `to`.
Tensor reshapeUnrepeated(Tensor small, ShapeRef from, ShapeRef to) {
  // Runs of dimensions with equal products map onto each other, and repeat only as a whole.
  Shape before, after;
  while (before.size() < from.size() || after.size() < to.size()) {
    ShapeRef source = from.drop_front(before.size()), target = to.drop_front(after.size());
    size_t taken = std::min<size_t>(1, source.size()), given = std::min<size_t>(1, target.size());
    while (taken < source.size() || given < target.size()) {
      Expr left = product(source.take_front(taken)), right = product(target.take_front(given));
      if (left == right)
        break;
      bool growLeft =
          given == target.size() || (taken < source.size() && left.hint() < right.hint());
      ++(growLeft ? taken : given);
    }
    bool repeats = product(small.sizes().slice(before.size(), taken)) == 1;
    for (const Expr &size : source.take_front(taken))
      before.push_back(repeats ? 1 : size);
    for (const Expr &size : target.take_front(given))
      after.push_back(repeats ? 1 : size);
  }
  return reshape(broadcast(small, before), after);
}

Tensor withoutRepeats(Tensor x, int &steps) {
  prim::Builder &b = x.builder();
  Operation *op = x.value().getDefiningOp();
  Shape sizes(x.rank(), 1);
  if (std::optional<Scalar> constant = constantOf(x.value()))
    return b.constant(*constant, x.dtype(), sizes);
  if (auto iota = dyn_cast_or_null<IotaOp>(op)) {
    sizes[iota.getAxis()] = x.size(iota.getAxis());
    return b.iota(sizes, iota.getAxis());
  }
  if (!isa_and_nonnull<View, Elementwise>(op) || --steps < 0)
    return x;

  if (isa<Elementwise>(op)) {
    SmallVector<Tensor> operands;
    for (Value operand : op->getOperands()) {
      operands.push_back(withoutRepeats(b.use(operand), steps));
      sizes = broadcastShapes(sizes, operands.back().sizes());
    }
    if (ShapeRef(sizes) == x.sizes())
      return x;
    for (Tensor &operand : operands)
      operand = broadcast(operand, sizes);
    return applyAgain(op, operands, x.dtype());
  }

  Tensor input = b.use(op->getOperand(0));
  while (isa<ReshapeOp>(op) && input.value().getDefiningOp<ReshapeOp>())
    input = b.use(input.value().getDefiningOp()->getOperand(0));
  Tensor small = withoutRepeats(input, steps);
  if (isa<BroadcastOp>(op))
    return small;
  if (small.sizes() == input.sizes())
    return x;
  if (isa<ReshapeOp>(op))
    return reshapeUnrepeated(small, input.sizes(), x.sizes());
  if (auto swap = dyn_cast<TransposeOp>(op))
    return transpose(small, swap.getOrder());
  if (auto part = dyn_cast<SliceOp>(op)) {
    int64_t axis = part.getAxis();
    return small.size(axis) == 1
               ? small
               : slice(small, axis, part.getStart(), x.size(axis), part.getStep());
  }
  auto reversed = dyn_cast<ReverseOp>(op);
  return reversed ? reverse(small, reversed.getAxis()) : x;
}

/// A tensor that holds exactly the elements of another, with the dimensions in `order`.
struct Permuted {
  Value whole;
  SmallVector<int64_t> order;
};

/// The dimensions from slowest to fastest, if `position` counts through all of `sizes`.
std::optional<SmallVector<int64_t>> orderInStorage(const Expr &position, ShapeRef sizes) {
  std::optional<Progression> progression = asProgression(position, sizes);
  if (!progression)
    return std::nullopt;
  auto order = llvm::to_vector(llvm::seq<int64_t>(std::ssize(sizes)));
  llvm::sort(order, [&](int64_t a, int64_t b) {
    return std::pair(progression->steps[b].hint(), a) < std::pair(progression->steps[a].hint(), b);
  });
  bool counts = position == linearize(applyPermutation(ArrayRef<Expr>(coordinatesOf(sizes)), order),
                                      applyPermutation(sizes, order));
  return counts ? std::optional(order) : std::nullopt;
}

Shape withFewerHeads(Value x, int64_t repeats) {
  Shape sizes(typeOf(x).getSizes());
  sizes[1] = floorDiv(sizes[1], repeats);
  return sizes;
}

std::optional<Permuted> findDistinctHeads(Value x, int64_t repeats) {
  Shape sizes = withFewerHeads(x, repeats);
  Index index = coordinatesOf(sizes);
  Expr copy = Expr::index("copy", repeats);
  index[1] = index[1] * repeats + copy;
  while (auto view = x.getDefiningOp<View>()) {
    index = view.sourceIndex(index);
    x = view->getOperand(0);
    Expr position = linearize(index, typeOf(x).getSizes());
    if (typeOf(x).getNumElements() == product(sizes) && !variesWith(position, copy))
      if (std::optional<SmallVector<int64_t>> order = orderInStorage(position, sizes))
        return Permuted{x, *order};
  }
  return std::nullopt;
}

} // namespace

Tensor applyAgain(Operation *op, ArrayRef<Tensor> operands, DType dtype) {
  prim::Builder &b = operands.front().builder();
  Operation *twin = b.clone(*op);
  twin->setOperands(llvm::map_to_vector(operands, [](Tensor x) { return x.value(); }));
  ShapeRef sizes = isa<View>(op) ? typeOf(op->getResult(0)).getSizes() : operands.front().sizes();
  twin->getResult(0).setType(b.tensorType(sizes, dtype));
  return b.use(twin->getResult(0));
}

Tensor withoutRepeats(Tensor x) {
  int steps = searchSteps;
  return withoutRepeats(x, steps);
}

void readGroupsInPlace(Tensor &key, Tensor &value) {
  Value viewed = key.value();
  while (viewed.getDefiningOp<View>() && !viewed.getDefiningOp<BroadcastOp>())
    viewed = viewed.getDefiningOp()->getOperand(0);
  if (!viewed.getDefiningOp<BroadcastOp>())
    return;
  int64_t heads = key.size(1).knownDivisor();
  for (int64_t repeats = heads; repeats > 1; --repeats) {
    auto ofKey = heads % repeats == 0 ? findDistinctHeads(key.value(), repeats) : std::nullopt;
    auto ofValue = ofKey ? findDistinctHeads(value.value(), repeats) : std::nullopt;
    if (!ofKey || !ofValue)
      continue;
    auto distinct = [&](Tensor x, const Permuted &found) {
      Shape sizes = withFewerHeads(x.value(), repeats);
      Tensor whole = x.builder().use(found.whole);
      return transpose(reshape(whole, applyPermutation(ShapeRef(sizes), found.order)),
                       invertPermutationVector(found.order));
    };
    key = distinct(key, *ofKey);
    value = distinct(value, *ofValue);
    return;
  }
}

} // namespace tcc
