// Turns written-out attention into prim.attention. They differ on a row with no visible key, so
// unless there is provably none, a test at run time gives such rows PyTorch's answer.
#include "Masks.h"
#include "WrittenAttention.h"
#include "prim/Attention.h"
#include "prim/Rewrite.h"
#include "tcc/Analysis/DeviceSizes.h"
#include "tcc/Analysis/Repeats.h"
#include "tcc/Transforms/Passes.h"

#include <cmath>

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_RAISEATTENTIONPASS
#include "tcc/Transforms/Passes.h.inc"

namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

/// The steps between product and softmax, as `scale * product + bias`.
struct Scores {
  double scale = 1;
  /// In f32, with every mask in it.
  Tensor bias;
  bool hasAddends = false;
  double highestFill = -infinity;
  /// Where no number is filled in.
  SmallVector<Tensor> unfilled;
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
    case ScoreStep::Kind::Add: {
      Tensor addend = convert(step.operand, DType::F32);
      scores.bias = scores.bias ? scores.bias + addend : addend;
      scores.hasAddends = true;
      break;
    }
    case ScoreStep::Kind::Fill:
      Tensor zero = step.operand.builder().constant(0, DType::F32);
      scores.bias = select(step.operand, scores.bias ? scores.bias : zero, step.number);
      scores.highestFill = std::max(scores.highestFill, step.number);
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
Tensor attentionWithFailedRows(Attention arguments, const Scores &scores, const SplitBias &hard) {
  SmallVector<Tensor> visible = hard.conditions;
  if (hard.rest)
    visible.push_back(notEqual(hard.rest, -infinity));
  Tensor failed = ~anyKey(allOf(visible));
  readGroupsInPlace(arguments.key, arguments.value);
  arguments.value = withFailedGradient(arguments.value, reduce(Reduction::Max, failed, {2}));
  // The gradient of the scores is NaN in those rows too, except where they were filled.
  if (scores.hasAddends) {
    Tensor reached = scores.unfilled.empty() ? failed : failed & allOf(scores.unfilled);
    arguments.query = withFailedGradient(arguments.query, anyKey(reached));
    arguments.key =
        withFailedGradient(arguments.key, swapAxes(reduce(Reduction::Max, reached, {2}), 2, 3));
    if (hard.rest && !arguments.masksProducts) {
      arguments.mask = allOf(hard.conditions);
      arguments.bias = hard.rest;
    }
    if (hard.rest)
      arguments.bias = withFailedGradient(withoutRepeats(arguments.bias), reached);
  }
  return select(failed, notANumber, attention(arguments));
}

class Raiser {
public:
  Tensor raise(prim::Builder &b, Operation *op, bool withGradients) {
    masks.formulas.of(op->getResult(0));
    auto last = dyn_cast<MatmulOp>(op);
    if (!last)
      return {};
    for (bool transposed : {false, true}) {
      std::optional<WrittenAttention> written = matchAttention(b, masks.choices, last, transposed);
      // The kernels round the gradient of the scores to 16 bits, as a 16-bit product does.
      if (!written || (withGradients && written->hasWideMatmul) ||
          !isOnlyReadAs(last, written->query.dtype()))
        continue;
      Tensor output = build(b, *written);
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
  Tensor build(prim::Builder &b, WrittenAttention &written) {
    Scores scores = combineSteps(written.steps);
    Attention arguments{.query = written.query,
                        .key = written.key,
                        .value = written.value,
                        .bias = scores.bias,
                        .scale = scores.scale,
                        .dropout = written.dropout,
                        .sumsWeights = true};
    if (written.random) {
      arguments.state = b.use(written.random.getState());
      arguments.draw = written.random.getDraw();
    }
    if (!fitsAttention(arguments))
      return {};
    // The kernels cannot leave out the padding of a size that depends on data.
    if (!ofData)
      ofData.emplace(*b.getBlock());
    if (ofData->occurIn(written.query.sizes()) || ofData->occurIn(written.key.sizes()))
      return {};
    if (!scores.bias)
      return attention(arguments);

    // A filled score has no product in it, which matters unless it has no weight either.
    ShapeRef sizes = scores.bias.sizes();
    double gap = gapBeyondAnyProduct(arguments.query, arguments.scale);
    arguments.masksProducts =
        scores.highestFill != -infinity &&
        (scores.highestFill > -gap || !masks.asMasks(scores.bias, gap, {}, std::nullopt, sizes));
    if (arguments.masksProducts)
      arguments.mask = allOf(scores.unfilled);
    SplitBias hard = masks.split(scores.bias);
    bool mayFail = !masks.leavesEachRowAKey(hard.conditions, std::nullopt, sizes) ||
                   (hard.rest && std::isinf(magnitudeOf(hard.rest.value())));
    if (written.softmax.getSafe() || !mayFail)
      return attention(arguments);
    return attentionWithFailedRows(arguments, scores, hard);
  }

  Masks masks;
  std::optional<DeviceSizes> ofData;
};

} // namespace

struct RaiseAttention : impl::RaiseAttentionPassBase<RaiseAttention> {
  using Base::Base;

  void run(ModuleOp program) override {
    if (hasReached(program, Stage::Decomposed))
      return;
    DenseMap<Block *, Raiser> ofBlocks;
    rewriteEachOp(program, [&](prim::Builder &b, Operation *op) {
      return ofBlocks[op->getBlock()].raise(b, op, withGradients);
    });
  }

private:
};

} // namespace tcc
