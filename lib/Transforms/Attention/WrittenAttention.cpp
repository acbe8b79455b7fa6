#include "WrittenAttention.h"

#include "Masks.h"
#include "tcc/Analysis/Repeats.h"

#include <cmath>

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
namespace {

/// How many ops one search may look at, which keeps the pass linear.
constexpr int searchSteps = 96;

/// An op between the two matmuls. Its operand has the sizes of its result.
struct Link {
  Operation *op;
  std::optional<ScoreStep> step = std::nullopt;
};

/// Walks from the weights back to the first matmul, and follows one element through the views.
class Walk {
public:
  Walk(prim::Builder &b, Choices &choices, ShapeRef weights, bool transposed)
      : b(b), choices(choices), start(coordinatesOf(weights)), sizes(weights) {
    position = start;
    if (transposed) {
      std::swap(position.end()[-2], position.back());
      std::swap(sizes.end()[-2], sizes.back());
    }
  }

  bool from(Value weights) { return visit(weights, start); }

  /// From the weights down.
  SmallVector<Link> links;
  SoftmaxOp softmax;
  RandomOp random;
  double dropout = 0;
  MatmulOp first;
  /// The first matmul is keys times queries.
  bool firstTransposed = false;

  /// [batch..., rows, keys]
  ShapeRef weightSizes() const { return sizes; }

private:
  bool follow(const Link &link, Value operand, const Index &index) {
    links.push_back(link);
    if (visit(operand, index))
      return true;
    links.pop_back();
    return false;
  }

  bool visit(Value value, const Index &index) {
    Operation *op = value.getDefiningOp();
    DType dtype = typeOf(value).getDtype();
    // A rounding to float8 is a model's purpose, and no detail that raising may drop. Nor is f64.
    if (!op || !value.hasOneUse() || !isFloat(dtype) || isFloat8(dtype) || dtype == DType::F64 ||
        --steps < 0)
      return false;
    if (isa<ReshapeOp, TransposeOp>(op))
      return follow({op}, op->getOperand(0), cast<View>(op).sourceIndex(index));
    if (isa<ConvertOp>(op))
      return follow({op}, op->getOperand(0), index);
    return softmax ? visitScores(op, index) : visitWeights(op, index);
  }

  bool visitWeights(Operation *op, const Index &index) {
    if (auto candidate = dyn_cast<SoftmaxOp>(op)) {
      int64_t axis = candidate.getAxis();
      if (index[axis] != position.back() || candidate.getType().getSizes()[axis] != sizes.back())
        return false;
      softmax = candidate;
      return follow({op}, softmax.getInput(), index);
    }
    return isa<MulOp>(op) && !random && isDropout(op->getOperand(1)) &&
           follow({op}, op->getOperand(0), index);
  }

  /// select(random < 1 - p, 1 / (1 - p), 0), whose numbers nothing else sees.
  bool isDropout(Value factor) {
    auto choice = factor.getDefiningOp<SelectOp>();
    auto test = choice ? choice.getCondition().getDefiningOp<CompareOp>() : nullptr;
    auto draw = test ? test.getLhs().getDefiningOp<RandomOp>() : nullptr;
    if (!draw || test.getKind() != Comparison::Lt || !choice->hasOneUse() || !test->hasOneUse() ||
        !draw->hasOneUse() || choices.numberOf(b.use(choice.getOnFalse())) != 0.0)
      return false;
    double kept = choices.numberOf(b.use(test.getRhs())).value_or(0);
    double scale = choices.numberOf(b.use(choice.getOnTrue())).value_or(0);
    constexpr double twoRoundings = 2e-7;
    if (kept <= 0 || kept >= 1 || std::abs(kept * scale - 1) > twoRoundings)
      return false;
    random = draw;
    dropout = 1 - kept;
    return true;
  }

  bool visitScores(Operation *op, const Index &index) {
    auto operand = [&](unsigned side) { return b.use(op->getOperand(side)); };
    if (auto matmul = dyn_cast<MatmulOp>(op))
      return endsAt(matmul, index);
    if (std::optional<Scaling> scaling = asScaling(choices, b.use(op->getResult(0))))
      return follow({op, ScoreStep{ScoreStep::Kind::Scale, scaling->factor}}, scaling->operand,
                    index);
    if (isa<AddOp>(op))
      return llvm::any_of(ArrayRef<unsigned>{0, 1}, [&](unsigned side) {
        return follow({op, ScoreStep{ScoreStep::Kind::Add, 0, operand(1 - side)}},
                      op->getOperand(side), index);
      });
    if (isa<SelectOp>(op))
      for (unsigned kept : {1, 2})
        if (std::optional<double> fill = choices.numberOf(operand(3 - kept)))
          return follow(
              {op, ScoreStep{ScoreStep::Kind::Fill, *fill, kept == 1 ? operand(0) : ~operand(0)}},
              op->getOperand(kept), index);
    return false;
  }

  /// Whether the element came from the same batch, row and key of `matmul`.
  bool endsAt(MatmulOp matmul, Index index) {
    Shape own(matmul.getType().getSizes());
    for (bool transposed : {false, true}) {
      if (ShapeRef(own).take_back(2) == ShapeRef(sizes).take_back(2) &&
          linearize(index, own) == linearize(position, sizes)) {
        first = matmul;
        firstTransposed = transposed;
        return true;
      }
      std::swap(index.end()[-2], index.back());
      std::swap(own.end()[-2], own.back());
    }
    return false;
  }

  prim::Builder &b;
  Choices &choices;
  Index start, position;
  Shape sizes;
  int steps = searchSteps;
};

bool isNarrow(Value value) { return byteWidth(typeOf(value).getDtype()) == 2; }

Tensor swapLast(Tensor x, bool swap) { return swap ? swapAxes(x, x.rank() - 2, x.rank() - 1) : x; }

/// Any division of the rows among batch, heads and queries computes the same. With the model's own,
/// its masks broadcast and its operands are read in place.
Shape chooseScoreSizes(const Walk &walk, Value query) {
  ShapeRef sizes = walk.weightSizes();
  Expr matrices = product(sizes.drop_back(2)), rows = sizes.end()[-2], keys = sizes.back();
  SoftmaxOp softmax = walk.softmax;
  ShapeRef own = softmax.getType().getSizes();
  bool isStacked =
      own.size() >= 2 && softmax.getAxis() == std::ssize(own) - 1 && mod(rows, own.end()[-2]) == 0;
  Expr queries = isStacked ? own.end()[-2] : rows;
  Expr heads = matrices * floorDiv(rows, queries);

  SmallVector<Value> witnesses;
  auto addWithSources = [&](Value value) {
    for (; value;
         value = value.getDefiningOp<View>() ? value.getDefiningOp()->getOperand(0) : Value())
      witnesses.push_back(value);
  };
  for (const Link &link : walk.links)
    witnesses.push_back(link.op->getResult(0));
  addWithSources(query);
  for (const Link &link : walk.links)
    if (link.step && link.step->operand)
      addWithSources(link.step->operand.value());
  for (Value witness : witnesses) {
    ShapeRef seen = typeOf(witness).getSizes();
    if (seen.size() >= 4 && product(seen.drop_back(2)) == heads && mod(matrices, seen[0]) == 0)
      return {seen[0], floorDiv(heads, seen[0]), queries, keys};
  }
  return {1, heads, queries, keys};
}

} // namespace

std::optional<WrittenAttention> matchAttention(prim::Builder &b, Choices &choices, MatmulOp last,
                                               bool transposed) {
  Value weights = last->getOperand(transposed ? 1 : 0);
  if (last.getBias() || typeOf(weights).getNumElements() == 0)
    return std::nullopt;
  Walk walk(b, choices, typeOf(weights).getSizes(), transposed);
  if (!walk.from(weights))
    return std::nullopt;

  bool keysFirst = walk.firstTransposed;
  // The 16-bit kernels round the weights, so they serve only a model that does.
  auto narrow = [&](Value operand, bool mayScale) {
    return isNarrow(weights) ? narrowOperand(choices, b.use(operand), mayScale)
                             : ScaledTensor{b.use(operand)};
  };
  ScaledTensor query = narrow(walk.first->getOperand(keysFirst ? 1 : 0), true);
  ScaledTensor key = narrow(walk.first->getOperand(keysFirst ? 0 : 1), true);
  Tensor value = narrow(last->getOperand(transposed ? 0 : 1), false).tensor;
  if (!query.tensor || !key.tensor || !value)
    return std::nullopt;

  Shape scores = chooseScoreSizes(walk, query.tensor.value());
  Expr groups = floorDiv(product(walk.weightSizes().drop_back(2)), scores[0]);
  auto withHeads = [&](Tensor x, const Expr &heads, const Expr &length) {
    return reshape(x, {scores[0], heads, length, x.size(-1)});
  };
  WrittenAttention found{.query =
                             withHeads(swapLast(query.tensor, keysFirst), scores[1], scores[2]),
                         .key = withHeads(swapLast(key.tensor, !keysFirst), groups, scores[3]),
                         .value = withHeads(swapLast(value, transposed), groups, scores[3]),
                         .steps = {{ScoreStep::Kind::Scale, query.scale * key.scale}},
                         .softmax = walk.softmax,
                         .random = walk.random,
                         .dropout = walk.dropout,
                         .hasWideMatmul = isNarrow(weights) && !isNarrow(walk.first.getLhs())};

  if (Tensor bias = b.use(walk.first.getBias()))
    walk.links.push_back({walk.first, ScoreStep{ScoreStep::Kind::Add, 0,
                                                broadcast(bias, walk.first.getType().getSizes())}});
  // What is added or masked goes through the same views as the scores.
  for (const Link &link : llvm::reverse(walk.links)) {
    for (ScoreStep &step : found.steps)
      if (step.operand && isa<View>(link.op))
        step.operand = applyView(link.op, step.operand);
    if (link.step)
      found.steps.push_back(*link.step);
  }
  for (ScoreStep &step : found.steps)
    if (step.operand)
      step.operand = reshape(swapLast(step.operand, transposed), scores);
  return found;
}

} // namespace tcc
