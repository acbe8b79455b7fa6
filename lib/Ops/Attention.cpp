// Attention is a primitive where that has kernels. Otherwise it is two matmuls around a softmax,
// and the scores between them are never narrower than f32.
#include "prim/Attention.h"
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"
#include "Random.h"
#include "tcc/Ops/DeviceValues.h"

#include <cmath>

namespace tcc::ops {
namespace {

/// A matmul in which each head of `b` serves a group of neighbouring heads of `a`. The group's
/// rows are stacked into one matrix, so `b` is not repeated.
Tensor sharedHeadMatmul(Tensor a, Tensor b, DType dtype) {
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
  Expr keyHeads = headsOf(arguments.key);
  if (!fitsAttention(arguments) || dependsOnData(arguments.query.numElements()) ||
      dependsOnData(arguments.key.numElements()) ||
      (!grouped && keyHeads != 1 && keyHeads != headsOf(arguments.query)))
    return {};
  if (mask) { // It may not add dimensions to the scores.
    Shape scores = prim::broadcastShapes(arguments.query.sizes().drop_back(2),
                                         grouped ? ShapeRef() : arguments.key.sizes().drop_back(2));
    scores.append({arguments.query.size(-2), arguments.key.size(-2)});
    if (prim::broadcastShapes(scores, mask.sizes()) != scores)
      return {};
  }
  // PyTorch's fused kernels take no other shapes, and its fallback rounds no output for backward.
  arguments.sumsWeights =
      llvm::any_of(Tensors{arguments.query, arguments.key, arguments.value},
                   [&](Tensor x) { return x.rank() != 4 || x.size(0) != arguments.query.size(0); });
  if (arguments.dropout > 0)
    std::tie(arguments.state, arguments.draw) = ctx.nextDraw();
  return prim::attention(arguments);
}

Tensor transposed(Tensor x) { return swapAxes(x, x.rank() - 2, x.rank() - 1); }

Tensor scaleOf(OpContext &ctx, Tensor query, std::optional<double> scale) {
  DType wide = computeType(query.dtype());
  return scale ? ctx.cast(*scale, wide) : defaultScale(ctx, query.size(-1), wide);
}

Tensor masked(Tensor scores, Tensor mask, bool causal) {
  if (mask)
    scores = applyMask(scores, mask);
  int64_t last = scores.rank() - 1;
  if (causal)
    scores = applyMask(scores, coordinates(scores, last) <= coordinates(scores, last - 1));
  return scores;
}

Tensor weightsOf(Tensor scores, Tensor mask, bool causal, DType dtype) {
  return softmax(masked(scores, mask, causal), scores.rank() - 1, dtype, /*safe=*/true);
}

/// It computes the weights again: in a decomposed joint graph, `logsumexp` holds something else.
Tensors gradientsOfAttention(OpContext &ctx, Tensor grad, Tensor query, Tensor key, Tensor value,
                             Unused, Unused, double dropoutProbability, bool causal, Tensor mask,
                             std::optional<double> scale) {
  require(dropoutProbability == 0, "dropout_p must be 0");
  for (Tensor operand : {grad, query, key, value})
    requireRank("each operand", operand, 4);
  DType dtype = query.dtype(), wide = computeType(dtype);
  Tensor factor = scaleOf(ctx, query, scale);
  Tensor weights =
      weightsOf(sharedHeadMatmul(query, transposed(key), wide) * factor, mask, causal, wide);
  Tensor weighted = sharedHeadMatmul(grad, transposed(value), wide) * weights;
  Tensor ofProduct = convert((weighted - weights * sum(weighted, {3})) * factor, dtype);

  Expr rows = floorDiv(query.size(1), max(key.size(1), 1)) * query.size(2);
  auto stacked = [&](Tensor x) { return reshape(x, {x.size(0), key.size(1), rows, x.size(3)}); };
  return {sharedHeadMatmul(ofProduct, key, dtype),
          matmul(transposed(stacked(ofProduct)), stacked(query)),
          matmul(transposed(stacked(convert(weights, dtype))), stacked(grad))};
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
  requireProbability(dropoutProbability);
  prim::Attention arguments = {
      .query = query,
      .key = key,
      .value = value,
      .scale = scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1).hint()))),
      .diagonal = causal ? std::optional<Expr>(0) : std::nullopt,
      .dropout = dropoutProbability};
  if (Tensor output = attendOnChip(ctx, arguments, mask, grouped))
    return output;

  auto multiply = [&](Tensor a, Tensor b, DType result) {
    return grouped ? sharedHeadMatmul(a, b, result) : matmul(a, b, {}, result);
  };

  Tensor scores = multiply(query, transposed(key), computeType(dtype));
  Tensor weights = weightsOf(scores * scaleOf(ctx, query, scale), mask, causal, dtype);
  return multiply(dropout(ctx, weights, dropoutProbability), value, dtype);
}

/// The output, and the logarithm of each row's sum of exponentials.
std::pair<Tensor, Tensor> attentionForCpu(OpContext &ctx, Tensor query, Tensor key, Tensor value,
                                          double dropoutProbability, bool causal, Tensor mask,
                                          std::optional<double> scale) {
  Tensor output = attention(ctx, query, key, value, mask, dropoutProbability, causal, scale, true);
  Tensor products = sharedHeadMatmul(query, transposed(key), computeType(query.dtype()));
  Tensor scores = detach(masked(products * scaleOf(ctx, query, scale), mask, causal));
  int64_t last = scores.rank() - 1;
  Tensor best = reduce(prim::Reduction::Max, scores, {last});
  Tensor total = select(equal(best, -infinity), 0, best + log(sum(exp(scores - best), {last})));
  return {output, squeeze(total, {last})};
}

} // namespace

void addAttention(OpTable &ops) {
  ops.add("aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, "
          "Tensor? attn_mask=None, float dropout_p=0., bool is_causal=False, *, float? scale=None, "
          "bool enable_gqa=False) -> Tensor",
          attention);
  ops.add("aten::_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, "
          "Tensor value, float dropout_p=0., bool is_causal=False, *, Tensor? attn_mask=None, "
          "float? scale=None) -> (Tensor output, Tensor logsumexp)",
          attentionForCpu);
  ops.add("aten::_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, "
          "Tensor query, Tensor key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, "
          "bool is_causal, *, Tensor? attn_mask=None, float? scale=None) -> (Tensor grad_query, "
          "Tensor grad_key, Tensor grad_value)",
          gradientsOfAttention);
}

} // namespace tcc::ops
