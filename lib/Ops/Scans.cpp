// Running products, extremes and sums of exponentials. Each step joins every element with the one a
// power of two before it, so nothing is divided, and gradients are right at zeros.
#include "Families.h"
#include "Ordering.h"
#include "Pointwise.h"
#include "prim/CustomVjp.h"
#include "prim/Sorting.h"

namespace tcc::ops {

Tensor shifted(Tensor x, int64_t axis, int64_t distance, prim::Scalar filler) {
  Expr freed = min(x.size(axis), distance);
  Tensor front = x.builder().constant(filler, x.dtype(), withSize(x.sizes(), axis, freed));
  return prim::concat({front, slice(x, axis, 0, x.size(axis) - freed)}, axis);
}

namespace {

using prim::Reduction;

Tensor runningProduct(Tensor self, int64_t dim, std::optional<DType> dtype) {
  DType result = dtype.value_or(isFloat(self.dtype()) ? self.dtype() : DType::I64);
  int64_t axis = wrapAxis(dim, self.rank());
  Tensor x = withRank(widen(convert(self, result)), 1);
  for (int64_t step = 1; step < prim::upperBound(x.size(axis)); step *= 2)
    x = x * shifted(x, axis, step, 1);
  return convert(reshape(x, self.sizes()), result);
}

/// The last of equal elements is chosen, and NaN beats every number.
template <Reduction Kind> std::pair<Tensor, Tensor> runningExtreme(Tensor self, int64_t dim) {
  int64_t axis = wrapAxis(dim, self.rank());
  Tensor x = withRank(self, 1);
  int64_t last = x.rank() - 1;
  Tensor rows = swapAxes(x, axis, last);
  Tensor matrix = mergeAxes(rows, 0, last);
  Tensor best = orderKeys(matrix);
  if (Kind == Reduction::Min)
    best = select(equal(matrix, matrix), ~best, best);
  Tensor position = self.builder().iota(matrix.sizes(), 1);
  for (int64_t step = 1; step < prim::upperBound(matrix.size(1)); step *= 2) {
    Tensor earlier = shifted(best, 1, step, identityOf(Reduction::Max, best.dtype()));
    position = select(earlier > best, shifted(position, 1, step, 0), position);
    best = maximum(earlier, best);
  }
  auto restore = [&](Tensor y) {
    return reshape(swapAxes(reshape(y, rows.sizes()), axis, last), self.sizes());
  };
  return {restore(takeInRows(matrix, position)), restore(position)};
}

/// Each partial sum is kept as total * exp(largest).
Tensor runningLogSumExp(Tensor self, int64_t dim) {
  int64_t axis = wrapAxis(dim, self.rank());
  Tensor x = withRank(widenFloat(self), 1);
  auto ratio = [](Tensor a, Tensor b) { return exp(select(equal(a, b), 0, a - b)); };
  Tensor largest = detach(x);
  // That is exp(x - largest), also where x is infinite.
  Tensor total = withDerivative(x, [&] { return fullLike(x, 1); }, [](Tensor y) { return y; });
  for (int64_t step = 1; step < prim::upperBound(x.size(axis)); step *= 2) {
    Tensor earlier = shifted(largest, axis, step, -infinity);
    Tensor both = maximum(earlier, largest);
    total = fma(shifted(total, axis, step, 0), ratio(earlier, both), total * ratio(largest, both));
    largest = both;
  }
  return convert(reshape(largest + log(total), self.sizes()), self.dtype());
}

} // namespace

void addScans(OpTable &ops) {
  ops.add("aten::cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
          runningProduct);
  ops.add("aten::cummax(Tensor self, int dim) -> (Tensor, Tensor)", runningExtreme<Reduction::Max>);
  ops.add("aten::cummin(Tensor self, int dim) -> (Tensor, Tensor)", runningExtreme<Reduction::Min>);
  addEach(ops, {"logcumsumexp", "_logcumsumexp"}, "(Tensor self, int dim) -> Tensor",
          runningLogSumExp);
}

} // namespace tcc::ops
