#include "tcc/Ops/ViewPath.h"

#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

namespace tcc::ops {
namespace {

Tensor replay(Operation *step, Tensor input) {
  prim::Builder &b = input.builder();
  Operation *copy = b.clone(*step);
  copy->setOperand(0, input.value());
  copy->getResult(0).setType(prim::typeOf(step->getResult(0)).with(input.dtype()));
  return b.use(copy->getResult(0));
}

bool isInvertible(Operation *step) {
  return isa<prim::ReshapeOp, prim::TransposeOp, prim::SliceOp>(step);
}

/// The new operand of `step`, which was `before`, once its result is to be `after`.
Tensor invert(Operation *step, Tensor before, Tensor after) {
  if (auto slice = dyn_cast<prim::SliceOp>(step))
    return prim::updateSlice(before, after, slice.getAxis(), slice.getStart(), slice.getStep());
  if (auto transpose = dyn_cast<prim::TransposeOp>(step)) {
    Ints inverse(before.rank());
    for (auto [to, from] : llvm::enumerate(transpose.getOrder()))
      inverse[from] = static_cast<int64_t>(to);
    return prim::transpose(after, inverse);
  }
  return prim::reshape(after, before.sizes());
}

} // namespace

// Strides can spell the new sizes if no new dimension spans a gap in memory.
bool isViewable(ShapeRef sizes, ShapeRef strides, ShapeRef newSizes) {
  Shape boundaries{1};
  for (const Expr &size : llvm::reverse(newSizes))
    boundaries.push_back(boundaries.back() * size);
  Expr count = 1;
  std::optional<Expr> nextStride;
  for (auto [size, stride] : llvm::zip_equal(llvm::reverse(sizes), llvm::reverse(strides))) {
    if (size == 1)
      continue;
    if (nextStride && stride != *nextStride && !llvm::is_contained(boundaries, count))
      return false;
    count = count * size;
    nextStride = stride * size;
  }
  return true;
}

ViewPath ViewPath::then(const ViewPath &next) const {
  ViewPath joined = *this;
  joined.steps.append(next.steps);
  return joined;
}

bool ViewPath::isInjective() const { return llvm::all_of(steps, isInvertible); }

std::optional<Index> ViewPath::sourceIndex(Index index) const {
  for (Operation *step : llvm::reverse(steps)) {
    auto view = dyn_cast<prim::View>(step);
    if (!view)
      return std::nullopt;
    index = view.sourceIndex(index);
  }
  return index;
}

Tensor ViewPath::read(Tensor base) const {
  for (Operation *step : steps)
    base = replay(step, base);
  return base;
}

Tensor ViewPath::write(Tensor base, Tensor values) const {
  if (!isInjective()) {
    // The same view of the elements' positions says where each value goes.
    Shape flat{base.numElements()};
    Tensor positions = read(prim::reshape(base.builder().iota(flat, 0), base.sizes()));
    Tensor written = prim::scatterReplace(prim::reshape(base, flat), positions, values, 0);
    return prim::reshape(written, base.sizes());
  }
  Tensors operands{base};
  for (Operation *step : steps)
    operands.push_back(replay(step, operands.back()));
  for (size_t i = steps.size(); i-- > 0;)
    values = invert(steps[i], operands[i], values);
  return values;
}

ViewTracer::ViewTracer(Tensor base) : base(base) {
  prim::Builder &b = base.builder();
  opaque = b.use(UnrealizedConversionCastOp::create(b, base.type(), base.value()).getResult(0));
}

ViewTracer::~ViewTracer() {
  opaque.value().replaceAllUsesWith(base.value());
  opaque.value().getDefiningOp()->erase();
}

std::optional<ViewPath> ViewTracer::pathTo(Tensor view) const {
  ViewPath path;
  for (Value value = view.value(); value != opaque.value();) {
    Operation *step = value.getDefiningOp();
    if (!isa_and_nonnull<prim::View, prim::GatherOp>(step))
      return std::nullopt;
    path.steps.push_back(step);
    value = step->getOperand(0);
  }
  std::reverse(path.steps.begin(), path.steps.end());
  return path;
}

} // namespace tcc::ops
