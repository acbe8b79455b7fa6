// Attention can write its results in several layouts. This picks those that spare a copy: heads
// inner for the projection that follows, and gradients side by side for the one that came before.
#include "prim/Attention.h"
#include "prim/Rewrite.h"
#include "tcc/Analysis/Layout.h"
#include "tcc/Target/Cuda/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_ARRANGEATTENTIONPASS
#include "tcc/Target/Cuda/Passes.h.inc"

namespace {

constexpr std::array<int64_t, 4> swapHeads = {0, 2, 1, 3};

AttentionCall attentionBehind(Value view) {
  return baseOfViews(view).getDefiningOp<AttentionCall>();
}

bool collectPads(Value sum, SmallVectorImpl<PadOp> &paddings, int64_t depth = 0) {
  if (auto padding = sum.getDefiningOp<PadOp>()) {
    paddings.push_back(padding);
    return padding.getStep() == 1 && attentionBehind(padding.getInput());
  }
  auto add = sum.getDefiningOp<AddOp>();
  return add && depth < 2 && collectPads(add.getLhs(), paddings, depth + 1) &&
         collectPads(add.getRhs(), paddings, depth + 1);
}

/// The gradient of a split is a sum of spreads, which is a concatenation if they cover the axis.
Tensor concatenatePads(prim::Builder &b, Operation *op) {
  SmallVector<PadOp> paddings;
  if (!isa<AddOp>(op) || !collectPads(op->getResult(0), paddings))
    return {};
  llvm::sort(paddings, [](PadOp x, PadOp y) { return x.getStart().hint() < y.getStart().hint(); });
  int64_t axis = paddings.front().getAxis();
  SmallVector<Tensor> parts;
  Expr end = 0;
  for (PadOp padding : paddings) {
    if (padding.getAxis() != axis || padding.getStart() != end)
      return {};
    parts.push_back(b.use(padding.getInput()));
    end = end + parts.back().size(axis);
  }
  return end == typeOf(op->getResult(0)).getSizes()[axis] ? concat(parts, axis) : Tensor();
}

Tensor transposeParts(prim::Builder &b, Operation *op) {
  auto reorder = dyn_cast<TransposeOp>(op);
  auto joined = reorder ? reorder.getInput().getDefiningOp<ConcatOp>() : nullptr;
  if (!joined || !joined->hasOneUse() || !llvm::all_of(joined.getInputs(), attentionBehind))
    return {};
  ArrayRef<int64_t> order = reorder.getOrder();
  return concat(llvm::map_to_vector(joined.getInputs(),
                                    [&](Value part) { return transpose(b.use(part), order); }),
                llvm::find(order, joined.getAxis()) - order.begin());
}

/// The strides of the dimensions that have more than one element.
Shape stridesThatCount(ShapeRef sizes, ShapeRef strides) {
  Shape counted;
  for (auto [size, stride] : llvm::zip_equal(sizes, strides))
    if (size != 1)
      counted.push_back(stride);
  return counted;
}

bool hasStrides(Value view, ShapeRef counted) {
  std::optional<StridedLayout> layout = findStridedLayout(view);
  return layout && ShapeRef(stridesThatCount(typeOf(view).getSizes(), layout->strides)) == counted;
}

bool someViewHasStrides(Value value, ShapeRef counted) {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    return isa<View>(user) && (hasStrides(user->getResult(0), counted) ||
                               someViewHasStrides(user->getResult(0), counted));
  });
}

bool isReadWithHeadsInner(Value result) {
  Shape sizes(typeOf(result).getSizes());
  Shape strides = contiguousStrides(sizes);
  std::swap(sizes[1], sizes[2]);
  std::swap(strides[1], strides[2]);
  return someViewHasStrides(result, stridesThatCount(sizes, strides));
}

/// The results of `copy`, with the heads of some put back where their readers have them.
Replacement withHeadsOuter(prim::Builder &b, Operation *copy, ArrayRef<int64_t> swapped) {
  Replacement results(copy->getResults());
  for (int64_t index : swapped)
    results.values[index] = transpose(b.use(copy->getResult(index)), swapHeads).value();
  return results;
}

Replacement putOutputHeadsInner(prim::Builder &b, Operation *op) {
  auto attention = dyn_cast<AttentionOp>(op);
  if (!attention || attention.getHeadsInner() || !isReadWithHeadsInner(attention.getOutput()))
    return {};
  auto copy = cast<AttentionOp>(b.clone(*op));
  copy.setHeadsInner(true);
  copy.getOutput().setType(copy.typeRule().front());
  return withHeadsOuter(b, copy, {0});
}

Replacement putGradientHeadsInner(prim::Builder &b, Operation *op) {
  auto backward = dyn_cast<AttentionBackwardOp>(op);
  if (!backward || !backward.getHeadsInner().empty() || !backward.getJoint().empty())
    return {};
  auto inner = llvm::filter_to_vector(llvm::seq(AttentionGradient::bias), [&](int64_t gradient) {
    return isReadWithHeadsInner(resultWith(backward, gradient));
  });
  return inner.empty() ? Replacement() : withHeadsOuter(b, withLayouts(b, backward, inner), inner);
}

/// Whether `view` is all of its base, in the base's order, and the only thing that reads it.
bool standsForItsBase(Value view) {
  ShapeRef sizes = typeOf(view).getSizes();
  if (!hasStrides(view, stridesThatCount(sizes, contiguousStrides(sizes))) ||
      product(sizes) != typeOf(baseOfViews(view)).getNumElements())
    return false;
  for (; view.hasOneUse(); view = view.getDefiningOp()->getOperand(0))
    if (!view.getDefiningOp<View>())
      return true;
  return false;
}

Tensor joinGradients(prim::Builder &b, Operation *op) {
  auto joined = dyn_cast<ConcatOp>(op);
  if (!joined || joined.getInputs().size() < 2)
    return {};
  Value first = baseOfViews(joined.getInputs().front());
  auto backward = first.getDefiningOp<AttentionBackwardOp>();
  if (!backward || !backward.getJoint().empty() || !backward.getSummed().empty())
    return {};
  ShapeRef sizes = typeOf(first).getSizes();
  Expr outer = product(joined.getType().getSizes().take_front(joined.getAxis()));
  size_t axis = 0;
  while (axis < sizes.size() && product(sizes.take_front(axis)) != outer)
    ++axis;
  if (axis == sizes.size())
    return {};

  SmallVector<int64_t> joint;
  auto isInner = [&](int64_t gradient) {
    return llvm::is_contained(backward.getHeadsInner(), gradient);
  };
  for (Value part : joined.getInputs()) {
    auto result = dyn_cast<OpResult>(baseOfViews(part));
    if (!result || result.getOwner() != backward)
      return {};
    int64_t gradient = result.getResultNumber();
    Shape own(typeOf(result).getSizes());
    own[axis] = sizes[axis];
    joint.push_back(gradient);
    if (gradient == AttentionGradient::bias || isInner(gradient) != isInner(joint.front()) ||
        ShapeRef(own) != sizes || !standsForItsBase(part))
      return {};
  }

  prim::Builder inPlace(backward.getLoc(), backward);
  AttentionBackwardOp copy = withLayouts(inPlace, backward, backward.getHeadsInner(), joint, axis);
  for (auto [gradient, result] : llvm::enumerate(backward.getGradients()))
    if (!llvm::is_contained(joint, gradient))
      result.replaceAllUsesWith(resultWith(copy, static_cast<int64_t>(gradient)));
  return reshape(b.use(resultWith(copy, joint.front())), joined.getType().getSizes());
}

/// The result of a prim.attention_backward whose rows `op` sums, as the gradient of a bias does.
OpResult gradientSummedBy(ReduceOp op) {
  auto widened = op.getInput().getDefiningOp<ConvertOp>();
  if (!widened || op.getKind() != Reduction::Sum || op.getOrder() ||
      op.getType().getDtype() != DType::F32)
    return {};
  Value view = widened.getInput();
  auto result = dyn_cast<OpResult>(baseOfViews(view));
  auto backward = result ? dyn_cast<AttentionBackwardOp>(result.getOwner()) : nullptr;
  if (!backward || !backward.getSummed().empty() || !canSumRows(backward, result.getResultNumber()))
    return {};
  ShapeRef sizes = typeOf(view).getSizes(), whole = typeOf(result).getSizes();
  bool sumsRows =
      op.getAxes().back() + 2 == std::ssize(sizes) && product(sizes) == product(whole) &&
      op.getType().getNumElements() == sizes.back() && sizes.back() == whole[2] * whole[3];
  return sumsRows && hasStrides(view, stridesThatCount(sizes, contiguousStrides(sizes)))
             ? result
             : OpResult();
}

/// A kernel of its own would read those gradients again.
void sumGradientsInPassing(Block &body) {
  llvm::MapVector<Operation *, SmallVector<std::pair<int64_t, ReduceOp>, 3>> sumsOf;
  for (ReduceOp op : body.getOps<ReduceOp>())
    if (OpResult gradient = gradientSummedBy(op))
      sumsOf[gradient.getOwner()].emplace_back(gradient.getResultNumber(), op);
  for (auto &[backward, sums] : sumsOf) {
    auto summed = llvm::to_vector(llvm::make_first_range(sums));
    llvm::sort(summed);
    summed.erase(llvm::unique(summed), summed.end());
    prim::Builder b(backward->getLoc(), backward);
    AttentionBackwardOp copy = withSums(b, cast<AttentionBackwardOp>(backward), summed);
    backward->replaceAllUsesWith(copy.getGradients());
    for (auto [number, op] : sums) {
      b.setInsertionPoint(op);
      b.setLoc(op.getLoc());
      Tensor parts = b.use(copy.getSums()[llvm::find(summed, number) - summed.begin()]);
      parts = reshape(parts, {parts.size(0) * parts.size(1), op.getType().getNumElements()});
      op.replaceAllUsesWith(reshape(sum(parts, {0}), op.getType().getSizes()).value());
    }
  }
  eraseDeadOps(body);
}

} // namespace

struct ArrangeAttention : impl::ArrangeAttentionPassBase<ArrangeAttention> {
  void run(ModuleOp program) override {
    if (!program.walk([](AttentionCall) { return WalkResult::interrupt(); }).wasInterrupted())
      return;
    rewriteEachOp(program, concatenatePads);
    rewriteEachOp(program, transposeParts);
    rewriteEachOp(program, putOutputHeadsInner);
    rewriteEachOp(program, putGradientHeadsInner);
    rewriteEachOp(program, joinGradients);
    for (Block *block : blocksOf(program))
      sumGradientsInPassing(*block);
  }
};

} // namespace tcc
