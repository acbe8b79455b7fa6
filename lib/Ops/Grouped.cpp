// The matmul of a mixture of experts: each segment of rows has a matrix of its own.
#include "Families.h"
#include "Ordering.h"
#include "Pointwise.h"

namespace tcc::ops {
namespace {

/// If any offset is out of order or out of range, that is reported, and all segments are empty.
Tensor checkedEnds(Tensor offsets, const Expr &size) {
  requireRank("offs", offsets, 1);
  Tensor given = convert(offsets, DType::I64);
  Tensor isValid =
      (given >= shifted(given, 0, 1, 0)) & (given <= given.builder().size(size, DType::I64));
  return checkedWhere(broadcast(reduce(prim::Reduction::Min, isValid, {0}), given.sizes()), given,
                      size + 1);
}

/// For the types that prim.grouped_matmul lacks. The segments are cut into tiles of the mean
/// length, of which there are then at most twice as many as groups. So one batched matmul of a
/// fixed size serves, at twice the work.
Tensor multiplyInTiles(Tensor rows, Tensor matrices, Tensor ends, DType dtype) {
  prim::Builder &b = rows.builder();
  Expr count = rows.size(0), groups = matrices.size(0);
  Expr tile = max(ceilDiv(count, groups), 1);
  Tensor length = b.size(tile, DType::I64);
  Tensor starts = shifted(ends, 0, 1, 0);
  Tensor tileEnds = cumsum((maximum(ends - starts, 0) + (length - 1)) / length, 0);
  // From a row's number to its place among the tiles.
  Tensor shifts = shifted(tileEnds, 0, 1, 0) * length - starts;

  Tensor owners = countUpTo(tileEnds, b.iota({2 * groups}, 0));
  auto ofOwner = [&](Tensor table) { return unsqueeze(gather(table, owners, 0), 1); };
  Tensor sources = b.iota({2 * groups, 1}, 0) * length + b.iota({1, tile}, 1) - ofOwner(shifts);
  Tensor tiles = select(unsqueeze(sources < ofOwner(ends), 2), gather(rows, sources, 0), 0);
  Tensor products = mergeAxes(matmul(tiles, gather(matrices, owners, 0), {}, dtype), 0, 2);

  Tensor numbers = b.iota({count}, 0), group = countUpTo(ends, numbers);
  return select(unsqueeze(group < b.size(groups, DType::I64), 1),
                gather(products, numbers + gather(shifts, group, 0), 0), 0);
}

Tensor multiplyGroups(Tensor a, Tensor b, Tensor offsets, Tensor bias, std::optional<DType> dtype) {
  require(!bias, "a bias is not supported");
  requireSameType(a, b);
  requireRank("the first factor", a, offsets ? 2 : 3);
  DType result = dtype.value_or(a.dtype());
  bool hasKernel = llvm::is_contained({DType::F16, DType::BF16, DType::F32}, a.dtype());
  if (offsets && hasKernel && b.rank() == 2)
    return groupedMatmul(a, b, checkedEnds(offsets, a.size(1)), result);
  requireRank("the second factor", b, 3);
  if (!offsets)
    return matmul(a, b, {}, result);
  requireSizes("offs", offsets, {b.size(0)});
  if (a.numElements() == 0 || b.numElements() == 0)
    return a.builder().constant(0, result, {a.size(0), b.size(2)});
  Tensor ends = checkedEnds(offsets, a.size(0));
  return hasKernel ? groupedMatmul(a, b, ends, result) : multiplyInTiles(a, b, ends, result);
}

} // namespace

void addGrouped(OpTable &ops) {
  ops.add("aten::_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, "
          "ScalarType? out_dtype=None) -> Tensor",
          multiplyGroups);
  // Transformers calls this in its place, for types and devices that PyTorch's kernel lacks.
  ops.add("transformers::grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs) -> Tensor",
          [](Tensor a, Tensor b, Tensor offsets) { return multiplyGroups(a, b, offsets, {}, {}); });
}

} // namespace tcc::ops
