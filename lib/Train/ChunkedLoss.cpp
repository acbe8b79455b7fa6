#include "ChunkedLoss.h"

#include "prim/Attributes.h"
#include "prim/Rewrite.h"
#include "prim/Rules.h"
#include "prim/Target.h"
#include "prim/Tuning.h"
#include "prim/Vjp.h"
#include "tcc/Autodiff/Sweep.h"
#include "tcc/Support/Error.h"
#include "tcc/Target/Target.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::train {
namespace {

/// Smaller logits are not worth the launches.
constexpr int64_t leastBytes = 256 << 10;
constexpr int64_t bytesPerChunk = 128 << 20;
constexpr int64_t mostChunks = 16;

/// A cross entropy of a matmul, with what lies between them in order.
struct Head {
  CrossEntropyOp entropy;
  MatmulOp projection;
  /// Views that keep each row whole, and functions of one element.
  SmallVector<Operation *> between;
  /// Something else reads the logits, so they exist anyway.
  bool isShared = false;
};

std::optional<Scalar> repeatedConstant(Value value) { return constantOf(baseOfFreeOps(value)); }

/// The row that `value` repeats, if it does so and needs no gradient.
Value repeatedRow(Value value, const DenseSet<Value> &active) {
  auto repeat = value.getDefiningOp<BroadcastOp>();
  if (!repeat || active.contains(value))
    return {};
  ShapeRef sizes = repeat.getInput().getType().getSizes();
  return !sizes.empty() && product(sizes.drop_back()) == 1 ? repeat.getInput() : Value();
}

/// Whether `op` moves the last axis to `axis`, and leaves the others in order.
bool movesLastAxis(TransposeOp op, int64_t axis) {
  auto order = llvm::to_vector(llvm::seq(op.getType().getRank() - 1));
  order.insert(order.begin() + axis, op.getType().getRank() - 1);
  return llvm::equal(order, op.getOrder());
}

/// The operand whose rows become those of the result, if `op` is such an op. `classAxis` is where
/// the rows lie in the result, if not last; it becomes where they lie in the operand.
Value rowsOperand(Operation *op, std::optional<int64_t> &classAxis, const DenseSet<Value> &active) {
  if (auto move = dyn_cast<TransposeOp>(op); move && classAxis && movesLastAxis(move, *classAxis)) {
    classAxis.reset();
    return move.getInput();
  }
  auto varying = llvm::filter_to_vector(op->getOperands(), [&](Value v) {
    return !repeatedConstant(v) && (classAxis || !repeatedRow(v, active));
  });
  if (varying.empty() || !llvm::all_equal(varying) || isa<DetachOp>(op))
    return {};
  if (isa<Elementwise>(op))
    return varying[0];
  ShapeRef from = typeOf(varying[0]).getSizes();
  bool keepsRows = !classAxis && isa<ReshapeOp, SliceOp>(op) && !from.empty() &&
                   from.back() == typeOf(op->getResult(0)).getSizes().back();
  return keepsRows ? varying[0] : Value();
}

std::optional<Head> findHead(Block &body, const DenseSet<Value> &active) {
  auto entropies = llvm::to_vector(body.getOps<CrossEntropyOp>());
  if (entropies.empty())
    return std::nullopt;
  Head head{entropies.back()};
  std::optional<int64_t> classAxis;
  if (head.entropy.getAxis() + 1 != head.entropy.getType().getRank())
    classAxis = head.entropy.getAxis();
  for (Value value = head.entropy.getLogits(); value && value.getDefiningOp();
       value = rowsOperand(value.getDefiningOp(), classAxis, active)) {
    head.isShared |= !llvm::all_equal(value.getUsers());
    head.projection = value.getDefiningOp<MatmulOp>();
    if (head.projection)
      break;
    head.between.insert(head.between.begin(), value.getDefiningOp());
  }
  if (!head.projection || !head.projection.isLinear() || classAxis ||
      head.projection.getType().getRank() != 2)
    return std::nullopt;
  prim::TensorType logits = head.projection.getType();
  bool gains =
      logits.getNumBytes().hint() >= leastBytes &&
      provablyLess(head.projection.getLhs().getType().getSizes().back(), logits.getSizes().back());
  return gains ? std::optional(head) : std::nullopt;
}

/// 1 leaves the logits whole.
int64_t chooseChunks(MatmulOp projection) {
  prim::TensorType logits = projection.getType();
  int64_t wanted = llvm::divideCeilSigned(logits.getNumBytes().hint(), bytesPerChunk);
  llvm::SmallSetVector<int64_t, 8> counts;
  counts.insert(
      std::clamp<int64_t>(Target::of(projection).lossChunks(projection, wanted), 1, mostChunks));
  for (int64_t count = 1; count <= mostChunks; count *= 2)
    counts.insert(count);
  auto names = llvm::map_to_vector(counts, [](int64_t count) { return std::to_string(count); });
  return counts[chooseByTuning(projection, concatenate("chunks of the loss over ", logits), names)];
}

OpRange opsAfter(Operation *op) {
  return {std::next(op->getIterator()), std::prev(op->getBlock()->end())};
}

llvm::SetVector<Operation *> dependentsOf(Operation *source) {
  llvm::SetVector<Operation *> dependents;
  dependents.insert(source);
  for (Operation &op : opsAfter(source))
    if (llvm::any_of(op.getOperands(),
                     [&](Value v) { return dependents.contains(v.getDefiningOp()); }))
      dependents.insert(&op);
  return dependents;
}

class Chunker {
public:
  Chunker(prim::Builder &b, Head head, const DenseSet<Value> &active)
      : b(b), head(head), active(active), weight(b.use(head.projection.getRhs())),
        bias(b.use(head.projection.getBias())),
        weightView(weight.value().getDefiningOp<TransposeOp>()) {
    // The views move from the logits to the features.
    features = b.use(head.projection.getLhs());
    Expr width = features.size(-1);
    for (Operation *op : head.between) {
      Shape sizes(typeOf(op->getResult(0)).getSizes());
      sizes.back() = width;
      if (isa<ReshapeOp>(op))
        features = reshape(features, sizes);
      if (auto part = dyn_cast<SliceOp>(op))
        features =
            slice(features, part.getAxis(), part.getStart(), sizes[part.getAxis()], part.getStep());
    }
    features = reshape(features, {head.entropy.getType().getNumElements(), width});
  }

  /// The loss of every row, given the gradient of each.
  Tensor run(Tensor rowGradients, int64_t chunks) {
    Expr rows = features.size(0);
    Expr each = ceilDiv(rows, chunks);
    if (!provablyLessOrEqual(each, 8))
      each = ceilDiv(rows, 8 * chunks) * 8;
    // Chunks share memory only if their sizes are equal, so a run-time number of rows is padded.
    Expr padded = rows.isConstant() ? rows : chunks * each;
    auto withPadding = [&](Tensor x) { return padTo(x, 0, 0, padded); };
    Tensor inputs = withPadding(features);
    Tensor targets = withPadding(reshape(b.use(head.entropy.getTargets()), {rows, 1}));
    rowGradients = withPadding(reshape(rowGradients, {rows, 1}));
    Tensor isReal;
    if (padded != rows)
      isReal = b.iota({padded, 1}, 0) < b.size(rows, DType::I64);
    for (Expr first = 0; first != padded;) {
      Expr count = rows.isConstant() ? min(each, rows - first) : each;
      auto part = [&](Tensor x) { return x ? slice(x, 0, first, count) : x; };
      addChunk(part(inputs), part(targets), part(rowGradients), part(isReal));
      first = first + count;
    }
    return detach(reshape(joined(losses), head.entropy.getType().getSizes()));
  }

  size_t numChunks() const { return losses.size(); }

  SmallVector<KnownGradient> gradients() {
    SmallVector<KnownGradient> known;
    auto add = [&](Value value, Tensor gradient) {
      gradient = b.make<HandoffOp>(gradient.type(), gradient.value());
      known.emplace_back(value, convert(gradient, typeOf(value).getDtype()).value());
    };
    if (!ofFeatures.empty())
      add(features.value(), joined(ofFeatures));
    if (ofWeight)
      add(weightView ? weightView.getInput() : weight.value(), ofWeight);
    if (ofBias)
      add(bias.value(), reshape(ofBias, bias.sizes()));
    return known;
  }

private:
  Tensor joined(ArrayRef<Tensor> chunks) const {
    return slice(concat(chunks, 0), 0, 0, features.size(0));
  }

  Tensor applyElementwise(Operation *op, Tensor x) {
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      if (std::optional<Scalar> constant = repeatedConstant(operand))
        return b.constant(*constant, typeOf(operand).getDtype(), x.sizes()).value();
      if (Tensor row = b.use(repeatedRow(operand, active)))
        return broadcast(reshape(row, {1, row.size(-1)}), x.sizes()).value();
      return x.value();
    });
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(typeOf(op->getResult(0)).with(x.sizes()));
    return b.use(copy->getResult(0));
  }

  /// `isReal` is null if no row is padding.
  void addChunk(Tensor x, Tensor targets, Tensor rowGradients, Tensor isReal) {
    b.setLoc(head.projection.getLoc());
    Tensor logits = matmul(x, weight, bias, head.projection.getType().getDtype());
    Tensor scores = logits;
    for (Operation *op : head.between)
      if (isa<Elementwise>(op))
        scores = applyElementwise(op, scores);
    b.setLoc(head.entropy.getLoc());
    losses.push_back(
        crossEntropy(scores, targets, 1, head.entropy.getSmoothing().convertToDouble()));

    Gradients grads = vjp(b, opsAfter(logits.value().getDefiningOp()), losses.back().value(),
                          rowGradients.value(), logits.value());
    losses.back() = materialize(losses.back());
    if (Tensor g = grads.of(logits.value()))
      addMatmulGradients(x, isReal ? select(isReal, g, 0) : g);
  }

  void addMatmulGradients(Tensor x, Tensor g) {
    b.setLoc(head.projection.getLoc());
    if (bias && active.contains(bias.value()))
      ofBias = ofBias ? ofBias + sum(widen(g), {0}) : sum(widen(g), {0});
    g = convert(g, x.dtype());
    if (active.contains(head.projection.getLhs()))
      ofFeatures.push_back(matmul(g, swapAxes(weight, 0, 1)));
    if (active.contains(weight.value())) {
      auto [left, right] = weightView ? std::pair(g, x) : std::pair(x, g);
      ofWeight = matmul(swapAxes(left, 0, 1), right, ofWeight, computeType(x.dtype()));
    }
  }

  prim::Builder &b;
  Head head;
  const DenseSet<Value> &active;
  Tensor features, weight, bias;
  /// A linear layer's weight is stored transposed, and so is its gradient then.
  TransposeOp weightView;
  SmallVector<Tensor> losses, ofFeatures;
  Tensor ofWeight, ofBias;
};

} // namespace

SmallVector<KnownGradient> chunkFinalLoss(func::FuncOp function, Value loss, Value seed,
                                          ValueRange otherLosses) {
  Block &body = function.front();
  DenseSet<Value> active = findActiveValues(function);
  std::optional<Head> head = findHead(body, active);
  if (!head || !active.contains(head->entropy) || head->entropy.getType().getNumElements() == 0)
    return {};
  auto program = function->getParentOfType<ModuleOp>();
  if (head->isShared) {
    addNote(program, "the logits exist whole, because they are returned or used beside the loss");
    return {};
  }

  llvm::SetVector<Operation *> dependents = dependentsOf(head->entropy);
  if (llvm::any_of(otherLosses, [&](Value v) { return dependents.contains(v.getDefiningOp()); })) {
    addNote(program, "the logits exist whole, because their loss is not the first mean");
    return {};
  }

  prim::Builder b(head->entropy.getLoc(), body.getTerminator());
  Tensor rowGradients =
      vjp(b, opsAfter(head->entropy), loss, seed, head->entropy.getResult()).of(head->entropy);
  dependents = dependentsOf(head->entropy);
  if (!rowGradients || dependents.contains(rowGradients.value().getDefiningOp())) {
    addNote(program, "the logits exist whole, because the loss is not linear in the cross entropy");
    return {};
  }

  int64_t chunks = chooseChunks(head->projection);
  if (chunks == 1) {
    addNote(program, "the logits exist whole, because that is faster here");
    return {};
  }
  Chunker chunker(b, *head, active);
  head->entropy.replaceAllUsesWith(chunker.run(rowGradients, chunks).value());
  for (Operation *op : dependents)
    op->moveBefore(body.getTerminator());
  addNote(program, concatenate("the last linear layer and its cross entropy run in ",
                               chunker.numChunks(), " chunks, so the logits never exist whole"));
  return chunker.gradients();
}

} // namespace tcc::train
