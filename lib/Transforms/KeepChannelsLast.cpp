// A 16-bit or TF32 convolution stands between two transposes. Kernels read through those for
// nothing, but a value that is stored or reduced between two convolutions would take PyTorch's
// order, and need a transposing kernel on each side. So the transpose of a result moves on past its
// users, until it meets the transpose of the next operand.
#include "prim/Convolution.h"
#include "prim/Rewrite.h"
#include "tcc/Transforms/Passes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_KEEPCHANNELSLASTPASS
#include "tcc/Transforms/Passes.h.inc"

namespace {

SmallVector<int64_t> toLast(Value value) {
  return storageOrder(typeOf(value).getRank(), /*channelsLast=*/true);
}

SmallVector<int64_t> toSecond(Value value) { return invertPermutationVector(toLast(value)); }

Shape movedSizes(Value value) {
  return Shape(applyPermutation(typeOf(value).getSizes(), toLast(value)));
}

class Mover {
public:
  void visit(Operation *op) {
    prim::Builder b(op->getLoc(), op);
    if (auto convolution = dyn_cast<ConvolutionOp>(op)) {
      // A weight's gradient goes to a port or to the optimizer, in PyTorch's order.
      if (convolution.getChannelsLast() && convolution.getYields() != ConvolutionRole::Weight)
        channelsLast.insert(convolution.getResult());
    } else if (auto turn = dyn_cast<TransposeOp>(op)) {
      if (Value copy = copyOf(turn.getInput()); copy && llvm::equal(turn.getOrder(), toLast(copy)))
        turn.getResult().replaceAllUsesWith(copy);
    } else if (isa<Elementwise, MaterializeOp, ReduceOp, SliceOp, ReverseOp, PadOp, ConcatOp>(op) &&
               llvm::any_of(op->getOperands(), [&](Value operand) { return !!copyOf(operand); })) {
      moveChannels(b, op);
    }
  }

private:
  /// The channels-last value that `value` is the transpose of, or null.
  Value copyOf(Value value) const {
    auto turn = value.getDefiningOp<TransposeOp>();
    if (turn && channelsLast.contains(turn.getInput()) &&
        llvm::equal(turn.getOrder(), toSecond(value)))
      return turn.getInput();
    return {};
  }

  Tensor withChannelsLast(prim::Builder &b, Value value) const {
    if (Value copy = copyOf(value))
      return b.use(copy);
    if (std::optional<Scalar> constant = constantOf(value))
      return b.constant(*constant, typeOf(value).getDtype(), movedSizes(value));
    if (auto repeated = value.getDefiningOp<BroadcastOp>())
      return broadcast(withChannelsLast(b, repeated.getInput()), movedSizes(value));
    return transpose(b.use(value), toLast(value));
  }

  void moveChannels(prim::Builder &b, Operation *op) {
    Value old = op->getResult(0);
    SmallVector<int64_t> place = toSecond(old);
    auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value operand) { return withChannelsLast(b, operand).value(); });
    Operation *moved = b.clone(*op);
    moved->setOperands(operands);
    Value result = moved->getResult(0);
    result.setType(typeOf(old).with(movedSizes(old)));
    TypeSwitch<Operation *>(moved)
        .Case([&](ReduceOp reduce) {
          auto axes = llvm::map_to_vector(reduce.getAxes(), [&](int64_t a) { return place[a]; });
          llvm::sort(axes);
          reduce.setAxes(axes);
        })
        .Case<SliceOp, ReverseOp, PadOp, ConcatOp>(
            [&](auto along) { along.setAxisAttr(b.getI64IntegerAttr(place[along.getAxis()])); });
    channelsLast.insert(result);
    old.replaceAllUsesWith(transpose(b.use(result), place).value());
  }

  /// The results of convolutions, and what has been moved after them.
  DenseSet<Value> channelsLast;
};

} // namespace

struct KeepChannelsLast : impl::KeepChannelsLastPassBase<KeepChannelsLast> {
  void run(ModuleOp program) override {
    for (Block *block : blocksOf(program)) {
      Mover mover;
      for (Operation &op : block->without_terminator())
        mover.visit(&op);
      eraseDeadOps(*block);
    }
  }
};

} // namespace tcc
