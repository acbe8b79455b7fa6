// Bags of embeddings, and the other ops on an embedding's table.
#include "Families.h"
#include "Indexing.h"
#include "Ordering.h"
#include "Reductions.h"
#include "tcc/Ops/Ensure.h"

namespace tcc::ops {
namespace {

using prim::Reduction;

/// The values of ATen's `mode` argument.
enum : int64_t { Sum, Mean, Max };

/// The largest of each column in each bag, and which row has it first. An empty bag has zeros.
std::pair<Tensor, Tensor> largestInBags(Tensor rows, Tensor bags, const Expr &size) {
  Expr count = rows.size(0);
  Tensor largest = reduceByPosition(Reduction::Max, bags, orderKeys(rows), 0, size, count);
  Tensor isLargest = equal(orderKeys(rows), gather(largest, bags, 0));
  Tensor none = rows.builder().size(count, DType::I64);
  Tensor first = reduceByPosition(Reduction::Min, bags,
                                  select(isLargest, coordinates(rows, 0), none), 0, size, count);
  Tensor isFirst = equal(coordinates(rows, 0), gather(first, bags, 0));
  Tensor zeros = rows.builder().constant(0, rows.dtype(), largest.sizes());
  return {scatterAdd(zeros, bags, select(isFirst, rows, 0), 0), first};
}

/// Beside the result, it returns what CUDA keeps for backward. A negative `padding` counts from
/// the end if `Wraps`, and else means none.
template <bool Wraps>
Tensors embeddingBag(Tensor weight, Tensor indices, Tensor offsets, bool scaleByFrequency,
                     int64_t mode, bool sparse, Tensor factors, bool hasLastOffset,
                     std::optional<int64_t> padding) {
  requireRank("the weight", weight, 2);
  requireRank("the indices", indices, 1);
  requireRank("the offsets", offsets, 1);
  require(mode >= Sum && mode <= Max, "unknown mode ", mode);
  require(!scaleByFrequency, "scale_grad_by_freq=True is not supported");
  require(!sparse, "sparse=True is not supported; export with dense gradients");
  prim::Builder &b = weight.builder();
  Expr count = indices.size(0), size = offsets.size(0) - (hasLastOffset ? 1 : 0);
  require(ensureAtMost(b, 0, size), "include_last_offset needs at least one offset");

  Tensor positions = checked(indices, weight.size(0));
  Tensor rows = widenFloat(gather(weight, positions, 0));
  if (factors) {
    require(mode == Sum, "per_sample_weights needs the mode 'sum'");
    requireSizes("per_sample_weights", factors, indices.sizes());
    rows = rows * unsqueeze(convert(factors, rows.dtype()), 1);
  }
  // As on CUDA, the last bag runs to the end. One more bag takes the padding.
  Tensor starts = convert(offsets, DType::I64);
  Tensor isOrdered =
      select(coordinates(starts, 0) > 0, starts >= shifted(starts, 0, 1, 0), equal(starts, 0));
  starts = slice(checkedWhere(isOrdered, starts, count + 1), 0, 0, size);
  Tensor owners = maximum(countUpTo(starts, b.iota({count}, 0)) - 1, 0);
  Tensor bags = owners;
  if (padding && (Wraps || *padding >= 0)) {
    Tensor ignored = b.size(*padding + (*padding < 0 ? weight.size(0) : 0), DType::I64);
    bags = select(equal(positions, ignored), b.size(size, DType::I64), owners);
  }
  Tensor members = countOccurrences(bags, size + 1);

  Tensor result, chosen = b.constant(0, DType::I64, {0});
  if (mode == Max) {
    auto [largest, first] = largestInBags(rows, bags, size + 1);
    result = largest;
    chosen = gather(pad(positions, 0, 0, 1, -1), slice(first, 0, 0, size), 0);
  } else {
    result = scatterAdd(b.constant(0, rows.dtype(), {size + 1, weight.size(1)}), bags, rows, 0);
    if (mode == Mean)
      result = result / unsqueeze(convert(maximum(members, 1), rows.dtype()), 1);
  }
  return {convert(slice(result, 0, 0, size), weight.dtype()), convert(owners, indices.dtype()),
          convert(slice(members, 0, 0, offsets.size(0)), indices.dtype()),
          convert(chosen, indices.dtype())};
}

/// Shortens the rows that `indices` name to `limit`.
Tensor limitNorms(Tensor weight, Tensor indices, double limit, double order) {
  requireRank("the weight", weight, 2);
  Tensor positions = checked(indices, weight.size(0), /*wrapNegative=*/true);
  Tensor isUsed = unsqueeze(countOccurrences(positions, weight.size(0)) > 0, 1);
  // PyTorch does this behind autograd's back.
  return redirect(select(isUsed, withNormsUpTo(weight, order, {1}, limit), weight), weight);
}

Tensor gradientOfTable(Tensor gradient, Tensor indices, const Expr &size, const Expr &padding,
                       bool scaleByFrequency) {
  requireRank("the gradient", gradient, indices.rank() + 1);
  prim::Builder &b = gradient.builder();
  Tensor positions = checked(indices, size);
  Tensor terms = widenFloat(gradient);
  Tensor table =
      scatterAdd(b.constant(0, terms.dtype(), {size, terms.size(-1)}), positions, terms, 0);
  if (scaleByFrequency)
    table =
        table / unsqueeze(convert(maximum(countOccurrences(positions, size), 1), terms.dtype()), 1);
  Tensor isPadding = equal(coordinates(table, 0), b.size(padding, DType::I64));
  return convert(select(isPadding, 0, table), gradient.dtype());
}

} // namespace

void addEmbeddings(OpTable &ops) {
  llvm::StringRef ofBags =
      "(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, "
      "int mode=0, bool sparse=False, Tensor? per_sample_weights=None, "
      "bool include_last_offset=False, int? padding_idx=None) -> (Tensor, Tensor, Tensor, Tensor)";
  addEach(ops, {"embedding_bag", "embedding_bag.padding_idx"}, ofBags, embeddingBag<true>);
  addEach(ops, {"_embedding_bag", "_embedding_bag_forward_only"}, ofBags, embeddingBag<false>);
  ops.add("aten::embedding_renorm(Tensor self, Tensor indices, float max_norm, float norm_type) -> "
          "Tensor",
          limitNorms);
  ops.add("aten::embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, "
          "SymInt padding_idx, bool scale_grad_by_freq) -> Tensor",
          gradientOfTable);
}

} // namespace tcc::ops
