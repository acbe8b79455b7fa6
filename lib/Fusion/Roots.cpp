#include "Roots.h"

#include "prim/Rewrite.h"
#include "prim/Target.h"
#include "tcc/Analysis/CallLowering.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::fusion {
namespace {

// Limits on operations per element. They bound code size, and keep repeated work below what a
// memory-bound kernel hides; they have not been tuned on a GPU.
constexpr int64_t mostInOneExpression = 160;
constexpr int64_t mostToDuplicate = 32;
constexpr int64_t mostToRepeatPerElement = 8;

int64_t operationsOf(Operation *op) {
  if (isa<View, ConstantOp>(op))
    return 0;
  if (isa<RandomOp>(op))
    return mostToDuplicate + 1;
  if (auto special = dyn_cast<SpecialOp>(op);
      special && special.getFunction() == SpecialFunction::Exp2)
    return 3;
  if (isa<PowOp, Atan2Op, SinOp, CosOp, TanOp, SpecialOp>(op))
    return 20;
  if (isa<DivOp, RemOp, ExpOp, Expm1Op, LogOp, Log2Op, Log10Op, Log1pOp, SqrtOp, RsqrtOp, TanhOp,
          ErfOp>(op))
    return 6;
  return 1;
}

/// What it takes to compute one element of a value from buffers.
struct Expression {
  /// Counted as a tree, because a shared value may be needed at several indices.
  int64_t operations = 0;
  /// The buffers read, each with how many of its bytes.
  llvm::SmallMapVector<Value, int64_t, 4> reads;
};

int64_t elementsOf(Value value) { return typeOf(value).getNumElements().hint(); }
int64_t widthOf(Value value) { return byteWidth(typeOf(value).getDtype()); }

class Chooser {
public:
  explicit Chooser(func::FuncOp function)
      : body(function.front()), instructionsPerByte(targetOf(function).getInstructionsPerByte()),
        bytesPerLaunch(static_cast<double>(targetOf(function).getBytesPerLaunch())) {}

  Roots choose() {
    removeBarriers();
    giveResultsTheirOwnBuffers();
    for (Operation &op : body.without_terminator())
      addRootsThatMustBeStored(&op);
    for (Operation &op : llvm::reverse(body.without_terminator()))
      summarizeUses(&op);
    for (Operation &op : body.without_terminator())
      if (!isa<Call>(op))
        decide(&op);
    return std::move(roots);
  }

private:
  /// How a value is used, seen through views and widening.
  struct Uses {
    int64_t count = 0;
    /// A broadcast repeats it so that neighbouring elements differ, or so that they are the same.
    bool repeatedAcrossRows = false;
    bool repeatedAlongRows = false;
  };

  void addRoot(Value value) {
    if (Operation *op = value.getDefiningOp())
      roots.insert(op);
  }

  void removeBarriers() {
    for (BarrierOp barrier : llvm::make_early_inc_range(body.getOps<BarrierOp>())) {
      Value value = barrier.getInput();
      if (Operation *op = value.getDefiningOp(); op && op->getNumOperands() > 0)
        roots.insert(op);
      barrier.replaceAllUsesWith(value);
      barrier.erase();
    }
  }

  void giveResultsTheirOwnBuffers() {
    DenseSet<Value> taken(llvm::from_range, body.getArguments());
    for (OpOperand &result : body.getTerminator()->getOpOperands()) {
      Value value = result.get();
      if (!taken.insert(bufferOf(value)).second) {
        OpBuilder b(body.getParent());
        b.setInsertionPointAfterValue(value);
        result.set(
            MaterializeOp::create(b, value.getLoc(), value.getType(), value, /*early=*/false));
      }
      addRoot(bufferOf(result.get()));
    }
  }

  void addRootsThatMustBeStored(Operation *op) {
    if (isa<Call, ReduceOp, CumulativeOp, MaterializeOp, PlaceOp, SearchOp, SegmentSumOp,
            TransposedCopyOp, UpdateSliceOp>(op) ||
        isAssertion(op))
      roots.insert(op);
    TypeSwitch<Operation *>(op)
        .Case([&](Call call) {
          for (OpOperand &operand : call->getOpOperands())
            addRoot(storedValueOf(operand));
        })
        .Case([&](UpdateSliceOp update) { addRoot(bufferOf(update.getBase())); })
        .Case([&](SearchOp search) { addRoot(bufferOf(search.getSorted())); });
  }

  void summarizeUses(Operation *op) {
    Uses passed{.count = 1};
    if (!roots.contains(op)) {
      Uses own = uses.lookup(op->getResult(0));
      passed = isFree(op) ? own : Uses{.count = 1, .repeatedAlongRows = own.repeatedAlongRows};
    }
    if (auto repeat = dyn_cast<BroadcastOp>(op); repeat && elementsOf(repeat.getInput()) > 1) {
      bool along =
          repeat.getInput().getType().getSizes().back() != repeat.getType().getSizes().back();
      (along ? passed.repeatedAlongRows : passed.repeatedAcrossRows) = true;
    }
    for (Value operand : llvm::SmallSetVector<Value, 4>(llvm::from_range, op->getOperands())) {
      Uses &total = uses[operand];
      total.count += passed.count;
      total.repeatedAcrossRows |= passed.repeatedAcrossRows;
      total.repeatedAlongRows |= passed.repeatedAlongRows;
    }
  }

  bool isStored(Value value) const {
    return !value.getDefiningOp() || roots.contains(value.getDefiningOp());
  }

  Expression expressionOf(Operation *op) {
    Expression total{.operations = operationsOf(op)};
    int64_t elements = elementsOf(op->getResult(0));
    auto read = [&](Value buffer, int64_t bytes) {
      total.reads[buffer] =
          std::max(total.reads[buffer], std::min(bytes, elements * widthOf(buffer)));
    };
    for (Value operand : llvm::SmallSetVector<Value, 4>(llvm::from_range, op->getOperands())) {
      if (isStored(operand)) {
        read(operand, elementsOf(operand) * widthOf(operand));
        continue;
      }
      const Expression &part = expressions[operand];
      total.operations += part.operations;
      for (auto [buffer, bytes] : part.reads)
        read(buffer, bytes);
    }
    // A load is work too, and a view of a large expression may be needed at many indices.
    total.operations = std::max<int64_t>(total.operations, std::ssize(total.reads));
    return total;
  }

  void decide(Operation *op) {
    Expression expression = expressionOf(op);
    while (expression.operations > mostInOneExpression && makeLargestOperandARoot(op))
      expression = expressionOf(op);
    if (!isFree(op) && !isWorthRecomputing(op->getResult(0), expression))
      roots.insert(op);
    expressions[op->getResult(0)] = std::move(expression);
  }

  bool makeLargestOperandARoot(Operation *op) {
    Value largest;
    for (Value operand : op->getOperands())
      if (!isStored(operand) &&
          (!largest || expressions[operand].operations > expressions[largest].operations))
        largest = operand;
    if (!largest)
      return false;
    Value base = baseOfFreeOps(largest);
    addRoot(isStored(base) ? largest : base);
    for (Value stale = largest; stale != base; stale = stale.getDefiningOp()->getOperand(0))
      expressions[stale] = {.operations = 1, .reads = {}};
    return true;
  }

  bool isWorthRecomputing(Value value, const Expression &expression) const {
    Uses use = uses.lookup(value);
    if (use.repeatedAcrossRows && static_cast<double>(expression.operations) >
                                      std::min<double>(mostToRepeatPerElement, instructionsPerByte))
      return false;
    if ((use.count > 1 || use.repeatedAlongRows) && expression.operations > mostToDuplicate)
      return false;
    if (use.count <= 1 || use.repeatedAlongRows)
      return true;
    // One number is one load at any width, so a load and a cast are no dearer than a stored copy.
    if (typeOf(value).getNumElements() == 1 && expression.operations <= 2)
      return true;
    int64_t bytesRead = 0;
    for (auto [buffer, bytes] : expression.reads)
      bytesRead += bytes;
    // Each reader reads the operands in place of the value. The margin admits a bias or a mask.
    int64_t bytes = elementsOf(value) * widthOf(value);
    if (bytesRead > bytes + bytes / 2)
      return false;
    // A kernel takes as long as its loads and stores or as its instructions, here both in bytes.
    // Readers often share a kernel, so more than a few count as a few.
    auto readers = static_cast<double>(std::min<int64_t>(use.count, 3));
    double issuing =
        static_cast<double>(expression.operations * elementsOf(value)) / instructionsPerByte;
    auto read = static_cast<double>(bytesRead), stored = static_cast<double>(bytes);
    return readers * std::max(read, issuing) <=
           std::max(read + stored, issuing) + readers * stored + bytesPerLaunch;
  }

  Block &body;
  double instructionsPerByte, bytesPerLaunch;
  Roots roots;
  DenseMap<Value, Uses> uses;
  DenseMap<Value, Expression> expressions;
};

} // namespace

Roots chooseRoots(func::FuncOp function) { return Chooser(function).choose(); }

} // namespace tcc::fusion
