// Running products, extremes and sums of exponentials.
#include "Families.h"
#include "Ordering.h"
#include "Pointwise.h"
#include "prim/CustomVjp.h"
#include "prim/Sorting.h"

namespace tcc::ops {

namespace {

using prim::Reduction;

Tensor runningProduct(Tensor self, int64_t dim, std::optional<DType> dtype) {
  DType result = dtype.value_or(isFloat(self.dtype()) ? self.dtype() : DType::I64);
  int64_t axis = wrapAxis(dim, self.rank());
  Tensor x = withRank(widen(convert(self, result)), 1);
  return convert(reshape(cumulative(Reduction::Prod, x, axis), self.sizes()), result);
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
  Tensor leads = equal(best, cumulative(Reduction::Max, best, 1));
  Tensor position = cumulative(Reduction::Max, select(leads, coordinates(matrix, 1), 0), 1);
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
  Tensor largest = cumulative(Reduction::Max, detach(x), axis);
  // That is exp(x - detach(x)), also where x is infinite.
  Tensor one = withDerivative(x, [&] { return fullLike(x, 1); }, [](Tensor y) { return y; });
  Tensor total = recurrence(ratio(shifted(largest, axis, 1, -infinity), largest),
                            one * ratio(detach(x), largest), axis);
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
