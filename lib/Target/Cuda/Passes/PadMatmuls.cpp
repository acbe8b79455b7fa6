// cuBLASLt's fast algorithms need rows, and sizes along rows, that are multiples of 16 bytes. With
// a vocabulary of 50,257 all three matmuls of the head lack them.
//
// So a matmul writes such a result with longer rows, and the ops after it work on those whole
// rows, with vector accesses. What lies in the padding is never set: it passes through elementwise
// ops, a reduction along the row masks it, and any other reader takes a slice without it. Weights
// and their gradients keep their shapes, because the awkward size itself is not rounded up but
// split.
#include "Matmuls.h"
#include "prim/Rewrite.h"
#include "prim/Target.h"
#include "tcc/Analysis/Layout.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
namespace {

/// A smaller matmul takes less time than the call that a split adds.
constexpr int64_t leastFlops = int64_t(1) << 30;
/// Padded rows start at a cache line.
constexpr int64_t paddingUnit = 64;
/// Padding a shorter row would add over a quarter to it.
constexpr int64_t shortestRow = 256;

/// Padding may cost a copy. That takes as long as using each element in about this many
/// multiplications, so it pays from there on if unaligned algorithms take twice the time.
int64_t leastUsesOn(TargetAttr target) {
  return static_cast<int64_t>(
      llvm::bit_floor(static_cast<uint64_t>(target.getFlopsPerByte(DType::BF16))));
}

bool isAwkward(const Expr &size) {
  return size.isConstant() && !isAligned(size) && size.constantTerm() >= shortestRow;
}

Expr rowOf(Value value) {
  ShapeRef sizes = typeOf(value).getSizes();
  return sizes.empty() ? 1 : sizes.back();
}

prim::TensorType paddedType(Value value) {
  Shape sizes(typeOf(value).getSizes());
  sizes.back() = ceilDiv(sizes.back(), paddingUnit) * paddingUnit;
  return typeOf(value).with(sizes);
}

/// Whether each column of the result comes from that column of the operands, or from no column.
bool keepsColumns(Operation *op) {
  int64_t last = typeOf(op->getResult(0)).getRank() - 1;
  return TypeSwitch<Operation *, bool>(op)
      .Case<Elementwise, BroadcastOp, ConstantOp, IotaOp, MaterializeOp>([](auto) { return true; })
      .Case([](ReshapeOp op) { return rowOf(op.getInput()) == rowOf(op); })
      .Case([&](TransposeOp op) { return op.getOrder().back() == last; })
      .Case<SliceOp, PadOp, ConcatOp>([&](auto op) { return op.getAxis() != last; })
      .Case([&](ReduceOp op) { return !op.getOrder() && op.getAxes().back() != last; })
      .Default(false);
}

/// Whether `value` is a function of positions and of one value for each row, as a target's mask is.
bool readsNoRows(Value value, int depth = 6) {
  Operation *op = value.getDefiningOp();
  return rowOf(value) == 1 ||
         (op && depth > 0 && keepsColumns(op) && !isa<MaterializeOp, ReduceOp>(op) &&
          llvm::all_of(op->getOperands(), [&](Value v) { return readsNoRows(v, depth - 1); }));
}

bool hasAlignedRows(Value matrix) {
  std::optional<MatrixLayout> layout = findMatrixLayout(matrix);
  return layout && isAligned(layout->offset) && isAligned(layout->leadingDimension);
}

class Padder {
public:
  explicit Padder(Block &body)
      : body(body), b(body.getParentOp()->getLoc(), &body, body.end()),
        leastUses(leastUsesOn(targetOf(body.getParentOp()))) {}

  void run() {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(body.without_terminator()))) {
      b.setLoc(op->getLoc());
      b.setInsertionPoint(op);
      if (auto matmul = dyn_cast<MatmulOp>(op))
        padMatmul(matmul);
      else if (llvm::any_of(op->getOperands(), [&](Value v) { return sliced.contains(v); }))
        padReader(op);
    }
    eraseDeadOps(body);
  }

private:
  /// `value` with padded rows.
  Value padded(Value value) {
    if (Value known = paddedOf.lookup(value))
      return known;
    Value wide = readsNoRows(value) ? copyPadded(value.getDefiningOp())
                                    : padTo(b.use(value), typeOf(value).getRank() - 1, 0,
                                            paddedType(value).getSizes().back())
                                          .value();
    paddedOf[value] = wide;
    return wide;
  }

  Value copyPadded(Operation *op) {
    auto operands = llvm::map_to_vector(op->getOperands(),
                                        [&](Value v) { return rowOf(v) == 1 ? v : padded(v); });
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(paddedType(op->getResult(0)));
    return copy->getResult(0);
  }

  Tensor withoutPadding(Value wide, const Expr &row) {
    return slice(b.use(wide), typeOf(wide).getRank() - 1, 0, row);
  }

  void replace(Value value, Value wide) {
    Value narrow = withoutPadding(wide, rowOf(value)).value();
    value.replaceAllUsesWith(narrow);
    paddedOf[narrow] = wide;
    sliced.insert(narrow);
  }

  /// The padded rows of `value`, with `filler` in the padding.
  Tensor masked(Value value, Scalar filler) {
    Tensor wide = b.use(padded(value));
    Tensor column = convert(b.iota(wide.sizes(), wide.rank() - 1), DType::I32);
    return select(column < rowOf(value).constantTerm(), wide, filler);
  }

  /// Softmax's sum of exp(x - max(x)) keeps that form if it takes x as masked for the maximum.
  Tensor exponentialsOfMasked(ReduceOp sum) {
    auto power = padded(sum.getInput()).getDefiningOp<ExpOp>();
    auto shifted = power ? power.getInput().getDefiningOp<SubOp>() : SubOp();
    auto repeated = shifted ? shifted.getRhs().getDefiningOp<BroadcastOp>() : BroadcastOp();
    auto largest = repeated ? repeated.getInput().getDefiningOp<ReduceOp>() : ReduceOp();
    if (!largest || sum.getKind() != Reduction::Sum || largest.getKind() != Reduction::Max ||
        largest.getAxes() != sum.getAxes() || beforeMasking.lookup(largest) != shifted.getLhs())
      return {};
    return exp(b.use(largest.getInput()) - b.use(repeated));
  }

  void padReader(Operation *op) {
    if (keepsColumns(op))
      return replace(op->getResult(0), copyPadded(op));
    auto reduction = dyn_cast<ReduceOp>(op);
    if (!reduction || reduction.getOrder())
      return;
    Value input = reduction.getInput();
    Tensor terms = exponentialsOfMasked(reduction);
    if (!terms)
      terms = masked(input, identityOf(reduction.getKind(), reduction.getType().getDtype()));
    beforeMasking[op] = padded(input);
    op->setOperand(0, terms.value());
  }

  /// Each element of the factor takes part in `uses` multiplications.
  void padFactor(OpOperand &factor, const Expr &uses) {
    auto swapped = factor.get().getDefiningOp<TransposeOp>();
    Value stored = swapped ? swapped.getInput() : factor.get();
    if (uses.hint() < leastUses || !isAwkward(rowOf(stored)) || hasAlignedRows(factor.get()))
      return;
    Tensor copy = withoutPadding(padded(stored), rowOf(stored));
    factor.set((swapped ? transpose(copy, swapped.getOrder()) : copy).value());
  }

  /// The one size that keeps a matmul with aligned rows from the fast algorithms.
  static std::optional<int64_t> sizeToSplit(MatmulOp op, ShapeRef sizes) {
    if (!hasAlignedRows(op.getLhs()) || !hasAlignedRows(op.getRhs()) || !isAligned(rowOf(op)))
      return std::nullopt;
    llvm::SmallSetVector<int64_t, 3> alongRows;
    alongRows.insert(findMatrixLayout(op.getLhs())->transposed ? 1 : 3);
    alongRows.insert(findMatrixLayout(op.getRhs())->transposed ? 3 : 2);
    alongRows.insert(2);
    alongRows.remove_if([&](int64_t which) { return isAligned(sizes[which - 1]); });
    if (alongRows.size() != 1 || !isAwkward(sizes[alongRows.front() - 1]))
      return std::nullopt;
    return alongRows.front();
  }

  void padMatmul(MatmulOp op) {
    if (!hasHalfMatrices(op) || op.flops().hint() < leastFlops || op.getGelu() ||
        op.getGeluSlope() || op.getPadded() || op.getBiasGradient())
      return;
    Expr m = op.getType().getSizes().front(), n = rowOf(op), k = rowOf(op.getLhs());
    padFactor(op.getLhsMutable(), n);
    padFactor(op.getRhsMutable(), m);
    if (isAwkward(n) && k.hint() >= leastUses) {
      Value sum = op.getSum() ? padded(op.getSum()) : Value();
      auto wide = cast<MatmulOp>(b.clone(*op));
      if (sum)
        wide->setOperand(wide->getNumOperands() - 1, sum);
      wide.setPadded(true);
      wide.getResult().setType(paddedType(op));
      replace(op, wide);
      op = wide;
    }
    op.setSplit(sizeToSplit(op, {m, n, k}));
  }

  Block &body;
  prim::Builder b;
  int64_t leastUses;
  DenseMap<Value, Value> paddedOf;
  /// The values that exist only as slices of their padded forms.
  DenseSet<Value> sliced;
  /// The padded input of each reduction along rows.
  DenseMap<Operation *, Value> beforeMasking;
};

} // namespace

void padMatmuls(Block &body) { Padder(body).run(); }

} // namespace tcc
