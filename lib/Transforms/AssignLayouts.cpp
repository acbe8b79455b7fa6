// Every stored value is dense and row-major, and kernels read through any view. Only calls
// constrain a layout: the library's operands must be strided matrices, one batch stride apart, and
// attention's must be strided, with aligned rows.
#include "prim/Rewrite.h"
#include "tcc/Analysis/Layout.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_ASSIGNLAYOUTSPASS
#include "tcc/Transforms/Passes.h.inc"

namespace {

/// Copies in the orientation of the source, so that the copy's reads are contiguous too.
Tensor copyForLibrary(Tensor matrices) {
  int64_t last = matrices.rank() - 1;
  if (stridesOf(matrices.value()).steps[last - 1] != 1)
    return materialize(matrices);
  return swapAxes(materialize(swapAxes(matrices, last - 1, last)), last - 1, last);
}

/// Attention copies the rows of its 16-bit matrices 16 bytes at a time.
bool hasAlignedRows(const StridedLayout &layout) {
  auto isAligned = [](const Expr &elements) { return mod(elements, 8) == 0; };
  return layout.strides.back() == 1 && isAligned(layout.offset) &&
         llvm::all_of(ShapeRef(layout.strides).drop_back(), isAligned);
}

void copyWhatAttentionCannotRead(AttentionOp op) {
  prim::Builder b(op.getLoc(), op);
  SmallVector<Value> matrices = {op.getQuery(), op.getKey(), op.getValue(), op.getOutput(),
                                 op.getGradient()};
  for (OpOperand &operand : op->getOpOperands()) {
    std::optional<StridedLayout> layout = findStridedLayout(operand.get());
    if (!layout || (llvm::is_contained(matrices, operand.get()) && !hasAlignedRows(*layout)))
      operand.set(materialize(b.use(operand.get())).value());
  }
}

void copyViewsForDenseReader(Operation *op) {
  if (!readsDenseBuffers(op))
    return;
  prim::Builder b(op->getLoc(), op);
  for (OpOperand &operand : op->getOpOperands()) {
    Value dense = operand.get();
    while (auto reshape = dense.getDefiningOp<ReshapeOp>())
      dense = reshape.getInput();
    if (dense.getDefiningOp<View>())
      operand.set(materialize(b.use(operand.get())).value());
  }
}

void copyViewsForLoop(LoopOp op) {
  prim::Builder b(op.getLoc(), op);
  for (OpOperand &operand : op->getOpOperands())
    if (operand.get().getDefiningOp<View>())
      operand.set(materialize(b.use(operand.get())).value());
}

/// Whether some coordinate of the result is divided among several of the operand.
bool dividesACoordinate(ReshapeOp op) {
  ShapeRef from = op.getInput().getType().getSizes();
  Shape kept = contiguousStrides(op.getType().getSizes());
  kept.push_back(product(from));
  return !llvm::all_of(contiguousStrides(from), [&](const Expr &stride) {
    return stride == 1 || llvm::is_contained(kept, stride);
  });
}

/// Each such reshape repeats an index map within itself, so a chain of them grows exponentially.
void breakReshapeChains(Block &body) {
  constexpr int64_t longestChain = 6;
  DenseMap<Value, int64_t> chainBefore;
  for (Operation &op : body.without_terminator()) {
    if (isa<Call, ReduceOp, CumsumOp, MaterializeOp, TransposedCopyOp>(op))
      continue;
    int64_t length = 0;
    for (Value operand : op.getOperands())
      length = std::max(length, chainBefore.lookup(operand));
    auto reshape = dyn_cast<ReshapeOp>(op);
    if (reshape && dividesACoordinate(reshape) && ++length > longestChain) {
      prim::Builder b(op.getLoc(), &op);
      op.setOperand(0, materialize(b.use(reshape.getInput())).value());
      length = 1;
    }
    chainBefore[op.getResult(0)] = length;
  }
}

} // namespace

struct AssignLayouts : impl::AssignLayoutsPassBase<AssignLayouts> {
  void run(ModuleOp program) override {
    for (auto function : program.getOps<func::FuncOp>()) {
      requirePrimitives(function);
      breakReshapeChains(function.front());
    }
    program.walk(copyWhatAttentionCannotRead);
    program.walk(copyViewsForLoop);
    program.walk(copyViewsForDenseReader);
    program.walk([](MatmulOp op) {
      prim::Builder b(op.getLoc(), op);
      for (OpOperand &operand : op->getOpOperands().take_front(2))
        if (!findMatrixLayout(operand.get()))
          operand.set(copyForLibrary(b.use(operand.get())).value());
    });
  }
};

} // namespace tcc
