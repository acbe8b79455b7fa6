// Losses that ask for a margin between scores, and the Poisson likelihood.
#include "Families.h"
#include "Indexing.h"
#include "Losses.h"
#include "Reductions.h"

#include <numbers>

namespace tcc::ops {
namespace {

/// max(x, 0) as `clamp_min` has it: NaN stays, and the slope is 0 there and at zero.
Tensor hinge(Tensor x) { return select(x > 0, x, detach(maximum(x, 0))); }
/// The same, with 0 for NaN.
Tensor strictHinge(Tensor x) { return select(x > 0, x, 0); }

/// Reduces `loss` of the operands in their compute type, and rounds once.
template <typename Loss, typename... Operands>
Tensor lossOf(OpContext &ctx, int64_t reduction, Loss loss, Operands... operands) {
  DType common = commonType(ctx, Promotion::ToFloat, {TensorOrNumber(operands)...});
  std::array<Tensor, sizeof...(Operands)> wide{toComputeType(ctx, operands, common)...};
  return convert(reduceLosses(std::apply(loss, wide), reduction), common);
}

Tensor marginRanking(OpContext &ctx, Tensor first, Tensor second, Tensor target, double margin,
                     int64_t reduction) {
  auto loss = [&](Tensor a, Tensor b, Tensor t) { return hinge(margin - t * (a - b)); };
  return lossOf(ctx, reduction, loss, first, second, target);
}

Tensor hingeEmbedding(OpContext &ctx, Tensor self, Tensor target, double margin,
                      int64_t reduction) {
  auto loss = [&](Tensor x) {
    return select(notEqual(target, 1), hinge(margin - x), 0) + select(notEqual(target, -1), x, 0);
  };
  return lossOf(ctx, reduction, loss, self);
}

Tensor cosineEmbedding(OpContext &ctx, Tensor first, Tensor second, Tensor target, double margin,
                       int64_t reduction) {
  int64_t axis = target.rank();
  require(axis <= 1, "the target must be a number or a vector, but has rank ", axis);
  requireRank("input1", first, axis + 1);
  requireRank("input2", second, axis + 1);
  auto dot = [&](Tensor a, Tensor b) { return squeeze(sum(a * b, {axis}), {axis}); };
  auto loss = [&](Tensor a, Tensor b) {
    Tensor cosine = dot(a, b) / sqrt((dot(a, a) + 1e-12) * (dot(b, b) + 1e-12));
    return select(equal(target, 1), 1 - cosine,
                  select(equal(target, -1), hinge(cosine - margin), 0));
  };
  return lossOf(ctx, reduction, loss, first, second);
}

Tensor tripletMargin(OpContext &ctx, Tensor anchor, Tensor positive, Tensor negative, double margin,
                     double order, double epsilon, bool swap, int64_t reduction) {
  auto between = [&](Tensor a, Tensor b) {
    Tensor distance = pairwiseDistance(ctx, a, b, order, epsilon);
    return squeeze(distance, {distance.rank() - 1});
  };
  auto loss = [&](Tensor a, Tensor p, Tensor n) {
    Tensor far = swap ? minimum(between(a, n), between(p, n)) : between(a, n);
    return hinge(margin + between(a, p) - far);
  };
  return lossOf(ctx, reduction, loss, anchor, positive, negative);
}

Tensor softMargin(OpContext &ctx, Tensor self, Tensor target, int64_t reduction) {
  auto loss = [&](Tensor x) { return -logSigmoid(x * convert(detach(target), x.dtype())); };
  return lossOf(ctx, reduction, loss, self);
}

Tensor poissonLikelihood(OpContext &ctx, Tensor input, Tensor target, bool isLogarithm, bool full,
                         double epsilon, int64_t reduction) {
  auto stirling = [](Tensor t) { return t * log(t) - t + 0.5 * log(2 * std::numbers::pi * t); };
  auto loss = [&](Tensor x, Tensor t) {
    Tensor main = isLogarithm ? exp(x) - t * x : x - t * log(x + epsilon);
    return full ? main + applyWhere(~(t <= 1), stirling, t, 1, 0) : main;
  };
  return lossOf(ctx, reduction, loss, input, target);
}

Tensor scoreMatrix(Tensor self) {
  require(self.rank() <= 2, "the input must have rank 2 or less, but has rank ", self.rank());
  return withRank(widenFloat(self), 2);
}

Tensor multiMargin(Tensor self, Tensor target, double power, double margin, Tensor weight,
                   int64_t reduction) {
  require(power == 1 || power == 2, "p must be 1 or 2, but is ", power);
  Tensor x = scoreMatrix(self);
  requireSizes("the target", withRank(target, 1), {x.size(0)});
  Tensor classes = unsqueeze(checked(flatten(target), x.size(1)), 1);
  Tensor gaps = strictHinge(margin - pick(x, classes, 1) + x);
  gaps = select(equal(coordinates(x, 1), classes), 0, power == 2 ? gaps * gaps : gaps);
  Tensor losses = mean(gaps, {1});
  if (weight) {
    requireSizes("the weight", withRank(weight, 1), {x.size(1)});
    losses = losses * gather(convert(flatten(detach(weight)), x.dtype()), classes, 0);
  }
  return convert(reduceLosses(reshape(losses, target.sizes()), reduction), self.dtype());
}

/// The loss, and which classes are targets. A row's list of targets ends at its first -1.
std::pair<Tensor, Tensor> multiLabelMargin(Tensor self, Tensor target, int64_t reduction) {
  Tensor x = scoreMatrix(self);
  requireSizes("the target", withRank(target, 2), x.sizes());
  Tensor listed = withRank(target, 2);
  Tensor isListed = equal(cumsum(convert(listed < 0, DType::I32), 1), 0);
  Tensor labels = checked(select(isListed, listed, 0), x.size(1));
  // Axis 1 runs over the list, and axis 2 over the classes.
  Tensor scores = unsqueeze(x, 1), inList = unsqueeze(isListed, 2);
  Tensor matches = equal(unsqueeze(labels, 2), coordinates(scores, 2)) & inList;
  Tensor isTarget = reduce(prim::Reduction::Max, matches, {1});
  Tensor gaps = strictHinge(1 - sum(select(matches, scores, 0), {2}) + scores);
  Tensor losses = mean(sum(select(inList & ~isTarget, gaps, 0), {1}), {2});
  losses = reshape(losses, self.rank() == 2 ? Shape{x.size(0)} : Shape());
  return {convert(reduceLosses(losses, reduction), self.dtype()),
          convert(reshape(isTarget, target.sizes()), self.dtype())};
}

} // namespace

void addMarginLosses(OpTable &ops) {
  ops.add("aten::margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0., "
          "int reduction=1) -> Tensor",
          marginRanking);
  ops.add("aten::hinge_embedding_loss(Tensor self, Tensor target, float margin=1., "
          "int reduction=1) -> Tensor",
          hingeEmbedding);
  ops.add("aten::cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, "
          "float margin=0., int reduction=1) -> Tensor",
          cosineEmbedding);
  ops.add(
      "aten::triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, "
      "float margin=1., float p=2., float eps=1e-06, bool swap=False, int reduction=1) -> Tensor",
      tripletMargin);
  ops.add("aten::soft_margin_loss(Tensor self, Tensor target, int reduction=1) -> Tensor",
          softMargin);
  ops.add("aten::poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, "
          "float eps, int reduction) -> Tensor",
          poissonLikelihood);
  ops.add("aten::multi_margin_loss(Tensor self, Tensor target, Scalar p=1, Scalar margin=1, "
          "Tensor? weight=None, int reduction=1) -> Tensor",
          multiMargin);
  ops.add("aten::multilabel_margin_loss(Tensor self, Tensor target, int reduction=1) -> Tensor",
          [](Tensor x, Tensor target, int64_t reduction) {
            return multiLabelMargin(x, target, reduction).first;
          });
  ops.add("aten::multilabel_margin_loss_forward(Tensor self, Tensor target, int reduction) -> "
          "(Tensor, Tensor)",
          multiLabelMargin);
}

} // namespace tcc::ops
