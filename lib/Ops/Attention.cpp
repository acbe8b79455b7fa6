// Attention in 16 bits is a primitive. In other types it is two products around a softmax, and the
// scores between them are never narrower than f32.
#include "prim/Attention.h"
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"
#include "Random.h"

#include <cmath>

namespace tcc::ops {
namespace {

/// A product in which each head of `b` serves a group of neighbouring heads of `a`. The group's
/// rows are stacked into one matrix, so `b` is not repeated.
Tensor groupedProduct(Tensor a, Tensor b, DType dtype) {
  requireRankAtLeast("with enable_gqa, each operand", a, 3);
  requireRankAtLeast("with enable_gqa, each operand", b, 3);
  Expr heads = a.size(-3);
  Expr groups = b.size(-3);
  Expr perGroup = floorDiv(heads, max(groups, 1));
  require(perGroup * groups == heads, "the ", heads, " query heads cannot be divided among ",
          groups, " key or value heads");
  Tensor stacked =
      reshape(a, join({a.sizes().drop_back(3), groups, perGroup * a.size(-2), a.size(-1)}));
  Tensor result = matmul(stacked, b, {}, dtype);
  return reshape(result, join({result.sizes().drop_back(3), heads, a.size(-2), b.size(-1)}));
}

Tensor defaultScale(OpContext &ctx, const Expr &headSize, DType dtype) {
  if (std::optional<int64_t> size = headSize.asConstant())
    return ctx.cast(*size == 0 ? 1 : 1 / std::sqrt(static_cast<double>(*size)), dtype);
  return 1 / sqrt(ctx.cast(headSize, dtype));
}

Tensor applyMask(Tensor scores, Tensor mask) {
  if (mask.dtype() == DType::Bool)
    return select(broadcast(mask, scores.sizes()), scores, -infinity);
  return scores + broadcast(convert(widenFloat(mask), scores.dtype()), scores.sizes());
}

/// Null if the primitive does not take these operands.
Tensor attendOnChip(OpContext &ctx, prim::Attention arguments, Tensor mask, bool grouped) {
  (mask && mask.dtype() == DType::Bool ? arguments.mask : arguments.bias) = mask;
  auto headsOf = [](Tensor x) { return x.rank() > 2 ? x.size(-3) : 1; };
  Expr keyHeads = headsOf(arguments.key);
  if (!fitsAttention(arguments) ||
      (!grouped && keyHeads != 1 && keyHeads != headsOf(arguments.query)))
    return {};
  if (mask) { // It may not add dimensions to the scores.
    Shape scores = prim::broadcastShapes(arguments.query.sizes().drop_back(2),
                                         grouped ? ShapeRef() : arguments.key.sizes().drop_back(2));
    scores.append({arguments.query.size(-2), arguments.key.size(-2)});
    if (prim::broadcastShapes(scores, mask.sizes()) != scores)
      return {};
  }
  if (arguments.dropout > 0)
    std::tie(arguments.state, arguments.draw) = ctx.nextDraw();
  return prim::attention(arguments);
}

Tensor attention(OpContext &ctx, Tensor query, Tensor key, Tensor value, Tensor mask,
                 double dropoutProbability, bool causal, std::optional<double> scale,
                 bool grouped) {
  DType dtype = query.dtype();
  require(isFloat(dtype), "the query must hold floats, not ", nameOf(dtype));
  for (Tensor operand : {query, key, value}) {
    requireRankAtLeast("each of query, key and value", operand, 2);
    requireSameType(query, operand);
  }
  require(dropoutProbability >= 0 && dropoutProbability <= 1,
          "the probability must be between 0 and 1, but is ", dropoutProbability);
  prim::Attention arguments = {
      .query = query,
      .key = key,
      .value = value,
      .scale = scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1).typical()))),
      .diagonal = causal ? std::optional<Expr>(0) : std::nullopt,
      .dropout = dropoutProbability};
  if (Tensor output = attendOnChip(ctx, arguments, mask, grouped))
    return output;

  auto multiply = [&](Tensor a, Tensor b, DType result) {
    return grouped ? groupedProduct(a, b, result) : matmul(a, b, {}, result);
  };

  DType wide = computeType(dtype);
  Tensor scores = multiply(query, swapAxes(key, key.rank() - 2, key.rank() - 1), wide);
  scores = scores * (scale ? ctx.cast(*scale, wide) : defaultScale(ctx, query.size(-1), wide));
  if (mask)
    scores = applyMask(scores, mask);
  int64_t last = scores.rank() - 1;
  if (causal)
    scores = applyMask(scores, coordinates(scores, last) <= coordinates(scores, last - 1));
  Tensor weights = softmax(scores, last, dtype, /*safe=*/true);
  return multiply(dropout(ctx, weights, dropoutProbability), value, dtype);
}

} // namespace

void addAttention(OpTable &ops) {
  ops.add("aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, "
          "Tensor? attn_mask=None, float dropout_p=0., bool is_causal=False, *, float? scale=None, "
          "bool enable_gqa=False) -> Tensor",
          attention);
}

} // namespace tcc::ops
