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

AttentionOp attentionBehind(Value view) { return baseOfViews(view).getDefiningOp<AttentionOp>(); }

bool collectSpreads(Value sum, SmallVectorImpl<SpreadOp> &spreads, int64_t depth = 0) {
  if (auto spread = sum.getDefiningOp<SpreadOp>()) {
    spreads.push_back(spread);
    return spread.getStep() == 1 && attentionBehind(spread.getInput());
  }
  auto add = sum.getDefiningOp<AddOp>();
  return add && depth < 2 && collectSpreads(add.getLhs(), spreads, depth + 1) &&
         collectSpreads(add.getRhs(), spreads, depth + 1);
}

/// The gradient of a split is a sum of spreads, which is a concatenation if they cover the axis.
Tensor concatenateSpreads(prim::Builder &b, Operation *op) {
  SmallVector<SpreadOp> spreads;
  if (!isa<AddOp>(op) || !collectSpreads(op->getResult(0), spreads))
    return {};
  llvm::sort(spreads, [](SpreadOp x, SpreadOp y) {
    return x.getStart().typical() < y.getStart().typical();
  });
  int64_t axis = spreads.front().getAxis();
  SmallVector<Tensor> parts;
  Expr end = 0;
  for (SpreadOp spread : spreads) {
    if (spread.getAxis() != axis || spread.getStart() != end)
      return {};
    parts.push_back(b.use(spread.getInput()));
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

Tensor putHeadsInner(prim::Builder &b, Operation *op) {
  auto attention = dyn_cast<AttentionOp>(op);
  if (!attention || attention.getHeadsInner() || attention.getAxis() ||
      llvm::is_contained({AttentionResult::Statistics, AttentionResult::BiasGradient},
                         resultsOf(attention).front()))
    return {};
  Shape sizes(attention.getType().getSizes());
  Shape strides = contiguousStrides(sizes);
  std::swap(sizes[1], sizes[2]);
  std::swap(strides[1], strides[2]);
  if (!someViewHasStrides(attention, stridesThatCount(sizes, strides)))
    return {};
  return transpose(sameCall(b, attention, resultsOf(attention), /*headsInner=*/true), swapHeads);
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
  if (!joined || !llvm::all_of(joined.getInputs(), attentionBehind))
    return {};
  AttentionOp first = attentionBehind(joined.getInputs().front());
  ShapeRef sizes = first.getType().getSizes();
  Expr outer = product(joined.getType().getSizes().take_front(joined.getAxis()));
  size_t axis = 0;
  while (axis < sizes.size() && product(sizes.take_front(axis)) != outer)
    ++axis;
  if (!first.getGradient() || axis == sizes.size())
    return {};

  SmallVector<AttentionResult> results;
  for (Value part : joined.getInputs()) {
    AttentionOp call = attentionBehind(part);
    Shape own(call.getType().getSizes());
    own[axis] = sizes[axis];
    AttentionResult result = resultsOf(call).front();
    if (!isSameCall(call, first) || call.getAxis() || result == AttentionResult::BiasGradient ||
        call.getHeadsInner() != first.getHeadsInner() || ShapeRef(own) != sizes ||
        llvm::is_contained(results, result) || !standsForItsBase(part))
      return {};
    results.push_back(result);
  }
  b.setLoc(first.getLoc());
  return reshape(sameCall(b, first, results, first.getHeadsInner(), axis),
                 joined.getType().getSizes());
}

} // namespace

struct ArrangeAttention : impl::ArrangeAttentionPassBase<ArrangeAttention> {
  void run(ModuleOp program) override {
    if (!program.walk([](AttentionOp) { return WalkResult::interrupt(); }).wasInterrupted())
      return;
    for (auto *rule : {concatenateSpreads, transposeParts, putHeadsInner, joinGradients})
      rewriteEachOp(program, rule);
  }
};

} // namespace tcc
