// Every stored value is dense and row-major, and kernels read through any view. Only calls
// constrain a layout: the library's operands must be strided matrices, one batch stride apart, and
// attention's must be strided, with aligned rows.
#include "tcc/Support/Stage.h"
#include "tcc/Transforms/Layout.h"
#include "tcc/Transforms/Passes.h"
#include "tcc/Transforms/Rewrite.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
namespace {

/// Where the elements of a view are in its base.
struct Strides {
  Expr offset;
  /// The step from the first element to the next, along each dimension.
  Shape steps;
  /// Whether those steps reach every element.
  bool exact = false;
};

Strides stridesOf(Value view) {
  auto name = [](size_t dimension) { return concatenate("d", dimension); };
  Index coordinates;
  for (auto [dimension, size] : llvm::enumerate(typeOf(view).getSizes()))
    coordinates.push_back(Expr::index(name(dimension), size));
  Index index = coordinates;
  for (; auto op = view.getDefiningOp<View>(); view = op->getOperand(0))
    index = op.sourceIndex(index);
  Expr address = linearize(index, typeOf(view).getSizes());

  auto addressAtUnit = [&](StringRef coordinate) {
    return address.substitute([&](const Atom &symbol) {
      return symbol.extent ? std::optional<Expr>(symbol.name == coordinate) : std::nullopt;
    });
  };
  Strides strides{.offset = addressAtUnit("")};
  Expr strided = strides.offset;
  for (auto [dimension, coordinate] : llvm::enumerate(coordinates)) {
    strides.steps.push_back(addressAtUnit(name(dimension)) - strides.offset);
    strided = strided + strides.steps.back() * coordinate;
  }
  strides.exact = strided == address;
  return strides;
}

/// The one stride that walks all of these dimensions in order.
std::optional<Expr> jointStride(ShapeRef sizes, ShapeRef steps) {
  Expr stride = 0;
  Expr inner = 1;
  for (auto [size, step] : llvm::reverse(llvm::zip_equal(sizes, steps))) {
    if (size == 1)
      continue;
    if (inner == 1)
      stride = step;
    if (step != stride * inner)
      return std::nullopt;
    inner = inner * size;
  }
  return provablyLessOrEqual(0, stride) ? std::optional(stride) : std::nullopt;
}

Tensor copy(Tensor x) { return x.builder().make<MaterializeOp>(x.type(), x.value()); }

/// Copies in the orientation of the source, so that the copy's reads are contiguous too.
Tensor copyForLibrary(Tensor matrices) {
  int64_t last = matrices.rank() - 1;
  if (stridesOf(matrices.value()).steps[last - 1] != 1)
    return copy(matrices);
  return swapAxes(copy(swapAxes(matrices, last - 1, last)), last - 1, last);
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
      operand.set(copy(b.use(operand.get())).value());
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
      operand.set(copy(b.use(operand.get())).value());
  }
}

void copyViewsForLoop(LoopOp op) {
  prim::Builder b(op.getLoc(), op);
  for (OpOperand &operand : op->getOpOperands())
    if (operand.get().getDefiningOp<View>())
      operand.set(copy(b.use(operand.get())).value());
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
      op.setOperand(0, copy(b.use(reshape.getInput())).value());
      length = 1;
    }
    chainBefore[op.getResult(0)] = length;
  }
}

} // namespace

Value baseOfViews(Value value) {
  while (auto view = value.getDefiningOp<View>())
    value = view->getOperand(0);
  return value;
}

std::optional<StridedLayout> findStridedLayout(Value view) {
  Strides strides = stridesOf(view);
  auto isForward = [](const Expr &step) { return provablyLessOrEqual(0, step); };
  if (!strides.exact || !llvm::all_of(strides.steps, isForward))
    return std::nullopt;
  return StridedLayout{baseOfViews(view), strides.offset, strides.steps};
}

std::optional<MatrixLayout> findMatrixLayout(Value matrices) {
  ShapeRef sizes = typeOf(matrices).getSizes();
  Strides strides = stridesOf(matrices);
  ShapeRef steps = strides.steps;
  std::optional<Expr> batchStride = jointStride(sizes.drop_back(2), steps.drop_back(2));
  if (!strides.exact || !batchStride)
    return std::nullopt;
  for (bool transposed : {false, true}) {
    size_t along = sizes.size() - (transposed ? 2 : 1);
    size_t across = sizes.size() - (transposed ? 1 : 2);
    Expr leading = sizes[across] == 1 ? sizes[along] : steps[across];
    if ((sizes[along] == 1 || steps[along] == 1) && provablyLessOrEqual(sizes[along], leading))
      return MatrixLayout{baseOfViews(matrices), strides.offset, leading, *batchStride, transposed};
  }
  return std::nullopt;
}

struct AssignLayouts : Stage<AssignLayouts> {
  static constexpr llvm::StringLiteral flag = "tcc-assign-layouts";
  static constexpr llvm::StringLiteral summary = "Copy operands that the library cannot read";

  void run(ModuleOp program) {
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

std::unique_ptr<Pass> createAssignLayoutsPass() { return std::make_unique<AssignLayouts>(); }

} // namespace tcc
