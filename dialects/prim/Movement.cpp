// Ops that move elements: builder, type rule, index map and derivative of each.
#include "prim/Rules.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace tcc::prim {

Shape broadcastShapes(ShapeRef a, ShapeRef b) {
  Shape result(a.size() >= b.size() ? a : b);
  for (auto [size, other] :
       llvm::zip(llvm::reverse(result), llvm::reverse(a.size() >= b.size() ? b : a))) {
    if (size == 1)
      size = other;
    else if (other != 1 && other != size)
      fail("the shapes ", toString(a), " and ", toString(b), " do not broadcast");
  }
  return result;
}

Tensor broadcast(Tensor x, ShapeRef sizes) {
  if (x.sizes() == sizes)
    return x;
  Shape padded(x.sizes());
  if (padded.size() < sizes.size())
    padded.insert(padded.begin(), sizes.size() - padded.size(), 1);
  x = reshape(x, padded);
  return x.sizes() == sizes ? x : x.builder().make<BroadcastOp>(x.type().with(sizes), x.value());
}
TensorType BroadcastOp::typeRule() {
  TensorType from = getInput().getType();
  ShapeRef to = getType().getSizes();
  auto fits = [](const Expr &size, const Expr &target) { return size == 1 || size == target; };
  if (!llvm::equal(from.getSizes(), to, fits))
    fail(from, " does not broadcast to ", toString(to));
  return from.with(to);
}
Index BroadcastOp::sourceIndex(ArrayRef<Expr> index) {
  Index source(index);
  for (auto [coordinate, size] : llvm::zip(source, getInput().getType().getSizes()))
    if (size == 1)
      coordinate = 0;
  return source;
}
void BroadcastOp::vjp(Gradients &grads) {
  SmallVector<int64_t> repeated;
  for (int64_t axis : llvm::seq(getType().getRank()))
    if (getInput().getType().getSizes()[axis] != getType().getSizes()[axis])
      repeated.push_back(axis);
  grads.add(getInput(), sum(grads.of(getResult()), repeated));
}

Tensor reshape(Tensor x, ShapeRef sizes) {
  return x.sizes() == sizes ? x : x.builder().make<ReshapeOp>(x.type().with(sizes), x.value());
}
Tensor unsqueeze(Tensor x, int64_t axis) {
  require(axis >= 0 && axis <= x.rank(), "cannot add axis ", axis, " to ", x.type());
  Shape sizes(x.sizes());
  sizes.insert(sizes.begin() + axis, 1);
  return reshape(x, sizes);
}
Tensor squeeze(Tensor x, ArrayRef<int64_t> axes) {
  Shape sizes;
  for (int64_t axis : llvm::seq(x.rank()))
    if (!llvm::is_contained(axes, axis))
      sizes.push_back(x.size(axis));
  return reshape(x, sizes);
}
TensorType ReshapeOp::typeRule() {
  TensorType from = getInput().getType();
  ShapeRef to = getType().getSizes();
  if (from.getNumElements() != product(to) ||
      llvm::any_of(to, [](const Expr &size) { return size.range().max < 0; }))
    fail("cannot reshape ", from, " to ", toString(to));
  return from.with(to);
}
Index ReshapeOp::sourceIndex(ArrayRef<Expr> index) {
  return reshapeIndex(index, getType().getSizes(), getInput().getType().getSizes());
}
void ReshapeOp::vjp(Gradients &grads) {
  grads.add(getInput(), reshape(grads.of(getResult()), getInput().getType().getSizes()));
}

Tensor transpose(Tensor x, ArrayRef<int64_t> order) {
  if (llvm::equal(order, llvm::seq(x.rank())))
    return x;
  return x.builder().make<TransposeOp>(x.type(), x.value(), order);
}
Tensor swapAxes(Tensor x, int64_t a, int64_t b) {
  requireAxis(x.type(), a);
  requireAxis(x.type(), b);
  auto order = llvm::to_vector(llvm::seq(x.rank()));
  std::swap(order[a], order[b]);
  return transpose(x, order);
}
TensorType TransposeOp::typeRule() {
  TensorType from = getInput().getType();
  require(std::ssize(getOrder()) == from.getRank() && isPermutationVector(getOrder()),
          "the order is not a permutation of the axes of ", from);
  return from.with(applyPermutation(from.getSizes(), getOrder()));
}
Index TransposeOp::sourceIndex(ArrayRef<Expr> index) {
  return Index(applyPermutation(index, invertPermutationVector(getOrder())));
}
void TransposeOp::vjp(Gradients &grads) {
  grads.add(getInput(), transpose(grads.of(getResult()), invertPermutationVector(getOrder())));
}

/// Checks that `part` is a slice of `whole`, as far as the sizes are known.
static void requireSlice(TensorType part, TensorType whole, int64_t axis, const Expr &start,
                         int64_t step) {
  requireAxis(part, axis);
  Expr count = part.getSizes()[axis];
  requireSame(part, withSize(whole, axis, count), "the slice");
  require(step > 0, "the step must be positive, not ", step);
  if (count == 0)
    return;
  Expr last = start + (count - 1) * step;
  require(!provablyLess(start, 0) && !provablyLess(count, 0) &&
              !provablyLessOrEqual(whole.getSizes()[axis], last),
          "elements ", start, " to ", last, " are not within axis ", axis, " of ", whole);
}

Tensor slice(Tensor x, int64_t axis, const Expr &start, const Expr &count, int64_t step) {
  TensorType type = withSize(x.type(), axis, count);
  if (type == x.type() && start == 0 && step == 1)
    return x;
  return x.builder().make<SliceOp>(type, x.value(), axis, start, count == 1 ? 1 : step);
}
TensorType SliceOp::typeRule() {
  requireSlice(getType(), getInput().getType(), getAxis(), getStart(), getStep());
  return getType();
}
Index SliceOp::sourceIndex(ArrayRef<Expr> index) {
  Index source(index);
  source[getAxis()] = getStart() + index[getAxis()] * getStep();
  return source;
}
void SliceOp::vjp(Gradients &grads) {
  Expr size = grads.use(getInput()).size(getAxis());
  grads.add(getInput(), padTo(grads.of(getResult()), getAxis(), getStart(), size, getStep()));
}

Tensor padTo(Tensor x, int64_t axis, const Expr &start, const Expr &size, int64_t step) {
  TensorType type = withSize(x.type(), axis, size);
  if (type == x.type() && start == 0 && step == 1)
    return x;
  return x.builder().make<PadOp>(type, x.value(), axis, start, step);
}
TensorType PadOp::typeRule() {
  requireSlice(getInput().getType(), getType(), getAxis(), getStart(), getStep());
  return getType();
}
void PadOp::vjp(Gradients &grads) {
  Expr count = grads.use(getInput()).size(getAxis());
  grads.add(getInput(), slice(grads.of(getResult()), getAxis(), getStart(), count, getStep()));
}

Tensor updateSlice(Tensor base, Tensor update, int64_t axis, const Expr &start, int64_t step) {
  requireSlice(update.type(), base.type(), axis, start, step);
  Expr size = base.size(axis);
  if (update.size(axis) == 0)
    return base;
  if (step == 1) {
    Expr end = start + update.size(axis);
    return concat({slice(base, axis, 0, start), update, slice(base, axis, end, size - end)}, axis);
  }
  Tensor everywhere = base.builder().constant(true, DType::Bool, update.sizes());
  return select(padTo(everywhere, axis, start, size, step), padTo(update, axis, start, size, step),
                base);
}

Tensor pad(Tensor x, int64_t axis, const Expr &before, const Expr &after, Scalar value) {
  requireAxis(x.type(), axis);
  // In this form the parts add up to size + before + after, even where no sign is proved.
  Expr cutBefore = max(before, 0) - before;
  Expr kept = x.size(axis) - cutBefore - (max(after, 0) - after);
  require(!provablyLess(kept, 0), "the padding cuts more than axis ", axis, " of ", x.type(),
          " has");
  auto filler = [&](const Expr &count) {
    return x.builder().constant(value, x.dtype(),
                                withSize(x.type(), axis, max(count, 0)).getSizes());
  };
  return concat({filler(before), slice(x, axis, cutBefore, kept), filler(after)}, axis);
}

Tensor shifted(Tensor x, int64_t axis, int64_t distance, Scalar filler) {
  Expr freed = min(x.size(axis), distance);
  Tensor front =
      x.builder().constant(filler, x.dtype(), withSize(x.type(), axis, freed).getSizes());
  return concat({front, slice(x, axis, 0, x.size(axis) - freed)}, axis);
}

Tensor reverse(Tensor x, int64_t axis) {
  return x.builder().make<ReverseOp>(x.type(), x.value(), axis);
}
TensorType ReverseOp::typeRule() {
  requireAxis(getInput().getType(), getAxis());
  return getInput().getType();
}
Index ReverseOp::sourceIndex(ArrayRef<Expr> index) {
  Index source(index);
  source[getAxis()] = getType().getSizes()[getAxis()] - 1 - index[getAxis()];
  return source;
}
void ReverseOp::vjp(Gradients &grads) {
  grads.add(getInput(), reverse(grads.of(getResult()), getAxis()));
}

Tensor concat(ArrayRef<Tensor> parts, int64_t axis) {
  require(!parts.empty(), "expected at least one tensor to concatenate");
  SmallVector<Value> values;
  for (Tensor part : parts) {
    requireSame(withSize(part.type(), axis, 0), withSize(parts[0].type(), axis, 0),
                "each part, but for its size along the axis,");
    if (part.size(axis) != 0)
      values.push_back(part.value());
  }
  Builder &b = parts[0].builder();
  if (values.size() <= 1)
    return values.empty() ? parts[0] : b.use(values[0]);
  return b.make<ConcatOp>(parts[0].type(), ValueRange(values), axis);
}
TensorType ConcatOp::typeRule() {
  require(!getInputs().empty(), "expected at least one operand");
  TensorType first = typeOf(getInputs().front());
  Expr total = 0;
  for (Value part : getInputs()) {
    requireAxis(typeOf(part), getAxis());
    Expr size = typeOf(part).getSizes()[getAxis()];
    requireSame(typeOf(part), withSize(first, getAxis(), size), "this part");
    total = total + size;
  }
  return withSize(first, getAxis(), total);
}
void ConcatOp::vjp(Gradients &grads) {
  Expr start = 0;
  for (Value part : getInputs()) {
    Expr count = grads.use(part).size(getAxis());
    grads.add(part, slice(grads.of(getResult()), getAxis(), start, count));
    start = start + count;
  }
}

Tensor materialize(Tensor x, bool early) {
  return x.builder().make<MaterializeOp>(x.type(), x.value(), early);
}
void MaterializeOp::vjp(Gradients &grads) { grads.add(getInput(), grads.of(getResult())); }
void HandoffOp::vjp(Gradients &grads) { grads.add(getInput(), grads.of(getResult())); }

} // namespace tcc::prim
