// Turns written-out attention into prim.attention. They differ on a row with no visible key, so
// unless there is provably none, a test at run time gives such rows PyTorch's answer.
#include "DeviceSizes.h"
#include "Masks.h"
#include "Repeats.h"
#include "WrittenAttention.h"
#include "prim/Attention.h"
#include "tcc/Support/Stage.h"
#include "tcc/Transforms/Passes.h"
#include "tcc/Transforms/Rewrite.h"

#include <cmath>

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

/// The steps between product and softmax, as `scale * product + bias`.
struct Scores {
  double scale = 1;
  /// In f32, with every mask in it.
  Tensor bias;
  /// The terms that are added, as opposed to filled in.
  SmallVector<Tensor> addends;
  /// Where no finite number is filled in.
  SmallVector<Tensor> unfilled;
  double highestFill = -infinity;
};

Scores combineSteps(ArrayRef<ScoreStep> steps) {
  Scores scores;
  for (const ScoreStep &step : steps) {
    switch (step.kind) {
    case ScoreStep::Kind::Scale:
      scores.scale *= step.number;
      scores.highestFill *= step.number;
      if (scores.bias)
        scores.bias = scores.bias * step.number;
      break;
    case ScoreStep::Kind::Add:
      scores.addends.push_back(convert(step.operand, DType::F32));
      scores.bias = scores.bias ? scores.bias + scores.addends.back() : scores.addends.back();
      break;
    case ScoreStep::Kind::Fill:
      Tensor zero = step.operand.builder().constant(0, DType::F32);
      scores.bias = select(step.operand, scores.bias ? scores.bias : zero, step.number);
      scores.highestFill = std::max(scores.highestFill, step.number);
      if (step.number != -infinity)
        scores.unfilled.push_back(step.operand);
      break;
    }
  }
  return scores;
}

/// Whether all that reads `value` rounds it to `dtype` first.
bool isOnlyReadAs(Value value, DType dtype) {
  while (typeOf(value).getDtype() != dtype) {
    if (!value.hasOneUse() || !isa<View, ConvertOp>(*value.user_begin()) ||
        typeOf(value).getDtype() != DType::F32)
      return false;
    value = value.user_begin()->getResult(0);
  }
  return true;
}

Tensor anyKey(Tensor condition) { return reduce(Reduction::Max, withoutRepeats(condition), {3}); }

/// `x`, whose gradient is NaN wherever a true element of `failed` reads it. `failed` has the heads
/// of the query, and any size may be 1.
Tensor withFailedGradient(Tensor x, Tensor failed) {
  auto shared =
      llvm::filter_to_vector(llvm::seq<int64_t>(4), [&](int64_t d) { return x.size(d) == 1; });
  failed = reduce(Reduction::Max, failed, shared);
  if (failed.size(1) != 1 && failed.size(1) != x.size(1)) {
    Shape sizes = {failed.size(0), x.size(1), failed.size(2), failed.size(3)}, groups = sizes;
    groups.insert(groups.begin() + 2, floorDiv(failed.size(1), x.size(1)));
    failed = reshape(reduce(Reduction::Max, reshape(failed, groups), {2}), sizes);
  }
  return redirect(x, x * select(failed, notANumber, x.builder().constant(1, x.dtype())));
}

/// A plain softmax gives NaN on a row of -inf, where prim.attention gives zeros.
Tensor attentionWithFailedRows(Attention arguments, ArrayRef<ScoreStep> steps,
                               const SplitBias &hard, bool hasAddends) {
  SmallVector<Tensor> visible = hard.conditions;
  if (hard.rest)
    visible.push_back(notEqual(hard.rest, -infinity));
  Tensor failed = ~anyKey(allOf(visible));
  readGroupsInPlace(arguments.key, arguments.value);
  arguments.value = withFailedGradient(arguments.value, reduce(Reduction::Max, failed, {2}));
  // The gradient of the scores is NaN in those rows too, except where they were filled.
  if (hasAddends) {
    SmallVector<Tensor> unfilled = {failed};
    for (const ScoreStep &step : steps)
      if (step.kind == ScoreStep::Kind::Fill)
        unfilled.push_back(step.operand);
    Tensor reached = allOf(unfilled);
    arguments.query = withFailedGradient(arguments.query, anyKey(reached));
    arguments.key =
        withFailedGradient(arguments.key, swapAxes(reduce(Reduction::Max, reached, {2}), 2, 3));
    if (hard.rest) {
      arguments.mask = allOf(hard.conditions);
      Tensor rest = withoutRepeats(hard.rest);
      arguments.bias = withFailedGradient(rest, reached);
    }
  }
  return select(failed, notANumber, attention(arguments));
}

class Raiser {
public:
  Tensor raise(prim::Builder &b, Operation *op) {
    masks.formulas.of(op->getResult(0));
    auto last = dyn_cast<MatmulOp>(op);
    if (!last)
      return {};
    for (bool transposed : {false, true}) {
      std::optional<WrittenAttention> written = matchAttention(b, masks.choices, last, transposed);
      Tensor output =
          written && isOnlyReadAs(last, written->query.dtype()) ? build(b, *written) : Tensor();
      if (!output)
        continue;
      masks.formulas.forget(last);
      Shape sizes(last.getType().getSizes());
      auto rank = std::ssize(sizes);
      if (transposed)
        std::swap(sizes[rank - 2], sizes[rank - 1]);
      output = reshape(convert(output, last.getType().getDtype()), sizes);
      return transposed ? swapAxes(output, rank - 2, rank - 1) : output;
    }
    return {};
  }

private:
  /// Whether a bias may be -inf, or low but finite, apart from its hard masks.
  double magnitudeBesideMasks(Tensor bias) {
    Tensor rest = masks.split(bias, -infinity).rest;
    return rest ? magnitudeOf(rest.value()) : 0;
  }

  Tensor build(prim::Builder &b, WrittenAttention &written) {
    Scores scores = combineSteps(written.steps);
    Attention arguments{.query = written.query,
                        .key = written.key,
                        .value = written.value,
                        .bias = scores.bias,
                        .scale = scores.scale,
                        .dropout = written.dropout};
    if (written.random) {
      arguments.state = b.use(written.random.getState());
      arguments.draw = written.random.getDraw();
    }
    if (!fitsAttention(arguments) || scores.highestFill > -negligibleGap)
      return {};
    // The kernels cannot leave out the padding of a size that depends on data.
    if (!ofData)
      ofData.emplace(cast<func::FuncOp>(b.getBlock()->getParentOp()));
    if (ofData->occurIn(written.query.sizes()) || ofData->occurIn(written.key.sizes()))
      return {};
    if (!scores.bias)
      return attention(arguments);

    ShapeRef sizes = scores.bias.sizes();
    SplitBias hard = masks.split(scores.bias, -infinity);
    if (!scores.unfilled.empty() && !fillWholeRows(arguments, scores))
      return {};
    bool mayFail = !masks.leavesEachRowAKey(hard.conditions, std::nullopt, sizes) ||
                   (hard.rest && std::isinf(magnitudeOf(hard.rest.value())));
    if (written.softmax.getSafe() || !mayFail)
      return attention(arguments);
    return attentionWithFailedRows(arguments, written.steps, hard, !scores.addends.empty());
  }

  /// A filled score does not depend on the query, though the bias has it added. That matters only
  /// in a row whose visible scores are all filled, and a query of zeros makes it right there.
  bool fillWholeRows(Attention &arguments, const Scores &scores) {
    for (Tensor addend : scores.addends)
      if (magnitudeBesideMasks(addend) >= negligibleGap)
        return false; // Filled and added scores might share a row's weight.
    SmallVector<Tensor> conditions = masks.split(scores.bias, -negligibleGap).conditions;
    if (!masks.leavesEachRowAKey(conditions, std::nullopt, scores.bias.sizes())) {
      conditions = scores.unfilled;
      conditions.push_back(notEqual(scores.bias, -infinity));
      arguments.query = select(anyKey(allOf(conditions)), arguments.query, 0);
    }
    return true;
  }

  Masks masks;
  std::optional<DeviceSizes> ofData;
};

} // namespace

struct RaiseAttention : Stage<RaiseAttention> {
  static constexpr llvm::StringLiteral flag = "tcc-raise-attention";
  static constexpr llvm::StringLiteral summary = "Find attention that is written out";

  void run(ModuleOp program) {
    if (program->hasAttr(decomposedAttribute))
      return;
    DenseMap<Block *, Raiser> ofFunctions;
    rewriteEachOp(program, [&](prim::Builder &b, Operation *op) {
      return ofFunctions[op->getBlock()].raise(b, op);
    });
  }
};

std::unique_ptr<Pass> createRaiseAttentionPass() { return std::make_unique<RaiseAttention>(); }

} // namespace tcc
