#include "Pointwise.h"

#include "Axes.h"
#include "prim/CustomVjp.h"
#include "tcc/Ops/DeviceValues.h"

namespace tcc::ops {

constexpr llvm::StringRef binarySignature = "(Tensor self, Tensor other) -> Tensor";

void addUnary(OpTable &ops, Names names, Promotion promotion, Tensor (*body)(Tensor)) {
  addEach(ops, names, "(Tensor self) -> Tensor",
          [=](OpContext &ctx, Tensor self) { return pointwise(ctx, promotion, body, self); });
}

void addBinary(OpTable &ops, Names names, Promotion promotion, Tensor (*body)(Tensor, Tensor)) {
  addEach(ops, names, binarySignature,
          [=](OpContext &ctx, const TensorOrNumber &self, const TensorOrNumber &other) {
            return pointwise(ctx, promotion, body, self, other);
          });
}

void addRoundingBinary(OpTable &ops, Names names, Tensor (*body)(Tensor, Tensor)) {
  addEach(ops, names, binarySignature,
          [=](OpContext &ctx, const TensorOrNumber &self, const TensorOrNumber &other) {
            DType common = commonType(ctx, Promotion::Common, {self, other});
            return pointwise(ctx, Promotion::Common, body, ctx.cast(self, common),
                             ctx.cast(other, common));
          });
}

Tensor widenFloat(Tensor x) {
  require(isFloat(x.dtype()), "expected a tensor of floats, but got ", nameOf(x.dtype()));
  return widen(x);
}

void requireSameType(Tensor a, Tensor b) {
  require(a.dtype() == b.dtype(), "the operands must have one dtype, but have ", nameOf(a.dtype()),
          " and ", nameOf(b.dtype()));
}

Tensor isFinite(Tensor x) {
  return isFloat(x.dtype()) ? abs(x) < infinity : x.builder().constant(1, DType::Bool, x.sizes());
}

Tensor isInfinite(Tensor x) { return isFloat(x.dtype()) ? equal(abs(x), infinity) : ~isFinite(x); }

Tensor scaled(const OpContext &ctx, Tensor x, const Number &factor) {
  if (factor.equals(1))
    return x;
  require(isFloat(x.dtype()) || !factor.isFloat(), "a tensor of ", nameOf(x.dtype()),
          " cannot be scaled by a float");
  Tensor by = ctx.cast(factor, x.dtype());
  return x.dtype() == DType::Bool ? x & by : x * by;
}

Tensor applyWhere(Tensor condition, llvm::function_ref<Tensor(Tensor)> f, Tensor x,
                  prim::Scalar harmless, prim::Operand otherwise) {
  return select(condition, f(select(condition, x, harmless)), otherwise);
}

Tensor timesLogarithm(Tensor x, Tensor argument, Tensor logarithm) {
  // Each element divides before a broadcast sums them, which makes 0 / 0 a NaN.
  broadcastBoth(x, argument);
  Tensor isKnown = ~isNan(argument);
  auto value = [&] { return Tensors{select(equal(x, 0) & isKnown, 0, x * logarithm)}; };
  auto backward = [&](const Tensors &, const Tensors &g) {
    // PyTorch's gradient for x is this same function of the incoming one, so a zero stays zero.
    Tensor slope = select(equal(x, 0) & (argument <= 0), 0, logarithm);
    Tensor staysZero = equal(g[0], 0) & isKnown & ~isFinite(slope);
    return Tensors{select(staysZero, 0, g[0] * slope), g[0] * x / argument};
  };
  return prim::customVjp({x, argument}, value, backward).front();
}

Tensor timesLog(Tensor x, Tensor y) { return timesLogarithm(x, y, log(y)); }

void assertEverywhere(Tensor holds) {
  assertOnDevice(reshape(reduce(prim::Reduction::Min, flatten(holds), {0}), {}));
}

Tensor logSigmoid(Tensor x) { return select(x < 0, x, 0) - log1p(exp(negativeMagnitude(x))); }

} // namespace tcc::ops
