// Means that skip NaN, and the trapezoidal rule.
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"

namespace tcc::ops {
namespace {

Tensor meanOfNumbers(Tensor self, const Ints &dims, bool keep, std::optional<DType> dtype) {
  DType result = dtype.value_or(self.dtype());
  Tensor x = widenFloat(convert(self, result));
  Ints axes = reducedAxes(dims, x.rank());
  Tensor isNumber = equal(x, x);
  Tensor counted = convert(isNumber, x.dtype());
  // A product, so that a row of nothing but NaN has PyTorch's gradient, which is NaN.
  Tensor mean = sum(redirect(select(isNumber, x, 0), x * counted), axes) / sum(counted, axes);
  return convert(keep ? mean : squeeze(mean, axes), result);
}

template <bool Running>
Tensor trapezoid(OpContext &ctx, Tensor heights, const TensorOrNumber &spacing, int64_t dim) {
  requireRankAtLeast("y", heights, 1);
  DType common = commonType(ctx, Promotion::ToFloat, {heights, spacing});
  int64_t axis = wrapAxis(dim, heights.rank());
  Tensor y = toComputeType(ctx, heights, common);
  Tensor width = toComputeType(ctx, spacing, common);
  Expr points = y.size(axis), count = max(points - 1, 0);
  auto left = [&](Tensor x) { return slice(x, axis, 0, count); };
  auto right = [&](Tensor x) { return slice(x, axis, points - count, count); };
  if (spacing.tensor() && points != 0) {
    Tensor x = width.rank() == 1 ? alongAxis(width, axis, y.rank()) : withRank(width, y.rank());
    require(x.rank() == y.rank(), "x must not have more dimensions than y");
    require(x.size(axis) == points, "x has ", x.size(axis), " points, but y has ", points);
    width = right(x) - left(x);
  }
  Tensor areas = points == 0 ? y : (left(y) + right(y)) * width;
  return convert((Running ? cumsum(areas, axis) : squeeze(sum(areas, {axis}), {axis})) * 0.5,
                 common);
}

} // namespace

void addStatistics(OpTable &ops) {
  ops.add("aten::nanmean(Tensor self, int[1]? dim=None, bool keepdim=False, *, "
          "ScalarType? dtype=None) -> Tensor",
          meanOfNumbers);
  llvm::StringRef atPoints = "(Tensor y, Tensor x, *, int dim=-1) -> Tensor";
  llvm::StringRef evenly = "(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor";
  addEach(ops, {"trapezoid.x", "trapz.x"}, atPoints, trapezoid<false>);
  addEach(ops, {"trapezoid.dx", "trapz.dx"}, evenly, trapezoid<false>);
  addEach(ops, {"cumulative_trapezoid.x"}, atPoints, trapezoid<true>);
  addEach(ops, {"cumulative_trapezoid.dx"}, evenly, trapezoid<true>);
}

} // namespace tcc::ops
