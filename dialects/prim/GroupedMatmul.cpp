#include "prim/Gradients.h"
#include "prim/Rules.h"

using namespace mlir;

namespace tcc::prim {

Tensor groupedMatmul(Tensor a, Tensor b, Tensor ends, DType dtype) {
  return a.builder().make<GroupedMatmulOp>(a.type().with(dtype), a.value(), b.value(), ends.value(),
                                           /*starts=*/Value());
}

TensorType GroupedMatmulOp::typeRule() {
  TensorType a = getLhs().getType(), b = getRhs().getType();
  require(llvm::is_contained({DType::F16, DType::BF16, DType::F32}, a.getDtype()) &&
              llvm::is_contained({a.getDtype(), DType::F32}, getType().getDtype()),
          "expected factors of f16, bf16 or f32, and a result of that type or of f32");
  require(a.getRank() == 2 && (b.getRank() == 2 || b.getRank() == 3), "cannot multiply ", a,
          " and ", b, " by segments");
  Expr groups = getEnds().getType().getNumElements();
  Expr m = a.getSizes()[0], k = a.getSizes()[1], n = b.getSizes().back();
  requireSame(getEnds().getType(), a.with(groups).with(DType::I64), "the ends");
  requireSame(b, dividesRows() ? a.with({groups, k, n}) : a.with({k, n}), "the right operand");
  if (getStarts()) {
    require(dividesRows(), "only segments of rows have `starts`");
    requireSame(getStarts().getType(), a.with(groups).with(DType::I32), "the starts");
  }
  return dividesRows() ? getType().with({m, n}) : getType().with({groups, m, n});
}

Expr GroupedMatmulOp::flops() {
  return 2 * getLhs().getType().getNumElements() * getRhs().getType().getSizes().back();
}

// The gradient of each form is made of the two.
void GroupedMatmulOp::vjp(Gradients &grads) {
  Tensor a = grads.use(getLhs()), b = grads.use(getRhs());
  Tensor g = convert(grads.of(getResult()), a.dtype());
  auto times = [&](Tensor x, Tensor y) {
    return groupedMatmul(x, y, grads.use(getEnds()), a.dtype());
  };
  auto turned = [](Tensor x) { return swapAxes(x, x.rank() - 2, x.rank() - 1); };
  grads.add(getLhs(), dividesRows() ? times(g, turned(b)) : turned(times(b, turned(g))));
  // The gradient of weights that are stored transposed is written that way.
  bool isTurned = dividesRows() && getRhs().getDefiningOp<TransposeOp>();
  grads.add(getRhs(), isTurned ? turned(times(turned(g), a)) : times(turned(a), g));
}

} // namespace tcc::prim
