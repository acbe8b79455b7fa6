// The direction of each comparison decides the slope at a kink and at NaN.
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"

namespace tcc::ops {
namespace {

Tensor threshold(Tensor x, const Number &limit, const Number &value) {
  require(x.dtype() != DType::Bool, "expected a tensor of numbers, but got bool");
  return select(x <= limit.toScalar(), value.toScalar(), x);
}

Tensor hardTanh(Tensor x, const Number &low, const Number &high) {
  return select(x >= high.toScalar(), high.toScalar(), threshold(x, low, low));
}

Tensor leakyRelu(Tensor x, double slope) { return select(x > 0, x, x * slope); }

Tensor parametricRelu(Tensor self, Tensor weight) {
  requireSameType(self, weight);
  Tensor x = widenFloat(self);
  Tensor slope = widen(weight);
  if (weight.numElements() == 1) {
    slope = reshape(slope, {});
  } else {
    requireRankAtLeast("the input", x, 2);
    requireSizes("the weight", weight, {x.size(1)});
    slope = alongAxis(slope, 1, x.rank());
  }
  return convert(select(x > 0, x, x * slope), self.dtype());
}

Tensor elu(Tensor x, double alpha, double scale, double inputScale) {
  // The slope of expm1 is its value plus 1, which cancels far to the left. At 0 PyTorch takes the
  // first derivative from the left, and the second from the right.
  auto negative = [&](Tensor y) {
    Tensor z = y * inputScale;
    return redirect(expm1(z), select(y < 0, exp(z), z)) * (alpha * scale);
  };
  return applyWhere(x <= 0, negative, x, 0, x * scale);
}

Tensor selu(Tensor x) { return elu(x, 1.6732632423543772, 1.0507009873554805, 1); }

Tensor celu(Tensor x, double alpha) {
  require(alpha != 0, "alpha must not be 0");
  return elu(x, alpha, 1, 1 / alpha);
}

Tensor softplus(Tensor x, double beta, double linearAbove) {
  auto curved = [&](Tensor z) { return log1p(exp(z)) / beta; };
  Tensor z = x * beta;
  return applyWhere(z <= linearAbove, curved, z, 0, x);
}

Tensor mish(Tensor x) { return x * tanh(softplus(x, 1, 20)); }

Tensor hardSigmoid(Tensor x) { return hardTanh(x + 3, 0, 6) * (1.0 / 6); }

Tensor hardSwish(Tensor x) { return x * hardSigmoid(x); }

Tensor hardShrink(Tensor x, double lambda) { return select(abs(x) <= lambda, 0, x); }

Tensor softShrink(Tensor x, double lambda) {
  require(lambda >= 0, "lambd must not be negative, but is ", lambda);
  return select(abs(x) <= lambda, 0, x - sign(x) * lambda);
}

Tensor geluByName(Tensor x, llvm::StringRef approximate) {
  require(approximate == "none" || approximate == "tanh",
          "approximate must be 'none' or 'tanh', not '", approximate.str(), "'");
  return gelu(x, approximate == "tanh");
}

Tensor glu(Tensor x, int64_t dim) {
  requireRankAtLeast("the input", x, 1);
  int64_t axis = wrapAxis(dim, x.rank());
  Expr half = floorDiv(x.size(axis), 2);
  require(half * 2 == x.size(axis), "cannot halve dimension ", dim, " of size ", x.size(axis));
  return slice(x, axis, 0, half) * sigmoid(slice(x, axis, half, half));
}

enum class Softmax : uint8_t { Plain, Safe, Log };

template <Softmax Kind> Tensor softmaxAs(Tensor self, int64_t dim, std::optional<DType> dtype) {
  DType result = dtype.value_or(self.dtype());
  Tensor x = withRank(widenFloat(convert(self, result)), 1);
  int64_t axis = wrapAxis(dim, x.rank());
  Tensor y = Kind == Softmax::Log ? convert(logSoftmax(x, axis), result)
                                  : softmax(x, axis, result, Kind == Softmax::Safe);
  return reshape(y, self.sizes());
}

template <Softmax Kind> Tensor softmaxMaybeWide(Tensor self, int64_t dim, bool halfToFloat) {
  return softmaxAs<Kind>(self, dim, halfToFloat ? DType::F32 : self.dtype());
}

} // namespace

void addActivations(OpTable &ops) {
  ops.add("aten::relu(Tensor self) -> Tensor", [](Tensor x) { return threshold(x, 0, 0); });
  ops.add("aten::relu6(Tensor self) -> Tensor", [](Tensor x) { return hardTanh(x, 0, 6); });
  ops.add("aten::threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor", threshold);
  ops.add("aten::hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor", hardTanh);
  ops.add("aten::leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor",
          widened(leakyRelu));
  ops.add("aten::prelu(Tensor self, Tensor weight) -> Tensor", parametricRelu);
  ops.add("aten::_prelu_kernel(Tensor self, Tensor weight) -> Tensor",
          [](Tensor x, Tensor weight) { return select(x > 0, x, x * weight); });
  ops.add("aten::elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor",
          widened(elu));
  ops.add("aten::selu(Tensor self) -> Tensor", widened(selu));
  ops.add("aten::celu(Tensor self, Scalar alpha=1.) -> Tensor", widened(celu));
  ops.add("aten::softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor",
          widened(softplus));
  ops.add("aten::mish(Tensor self) -> Tensor", widened(mish));
  ops.add("aten::hardsigmoid(Tensor self) -> Tensor", widened(hardSigmoid));
  ops.add("aten::hardswish(Tensor self) -> Tensor", widened(hardSwish));
  ops.add("aten::hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor", widened(hardShrink));
  ops.add("aten::softshrink(Tensor self, Scalar lambd=0.5) -> Tensor", widened(softShrink));
  addUnary(ops, {"sigmoid", "special_expit"}, Promotion::ToFloat, prim::sigmoid);
  ops.add("aten::log_sigmoid(Tensor self) -> Tensor", widened(logSigmoid));
  ops.add("aten::silu(Tensor self) -> Tensor", widened(prim::silu));
  ops.add("aten::gelu(Tensor self, *, str approximate=\"none\") -> Tensor", widened(geluByName));
  ops.add("aten::glu(Tensor self, int dim=-1) -> Tensor", widened(glu));

  llvm::StringRef withType = "(Tensor self, int dim, ScalarType? dtype=None) -> Tensor";
  addEach(ops, {"softmax.int", "special_softmax"}, withType, softmaxAs<Softmax::Plain>);
  addEach(ops, {"_safe_softmax"}, withType, softmaxAs<Softmax::Safe>);
  addEach(ops, {"log_softmax.int", "special_log_softmax"}, withType, softmaxAs<Softmax::Log>);
  ops.add("aten::_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
          softmaxMaybeWide<Softmax::Plain>);
  ops.add("aten::_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
          softmaxMaybeWide<Softmax::Log>);
  // The second result is scratch memory for PyTorch's backward. tcc's does not read it.
  ops.add("aten::log_sigmoid_forward(Tensor self) -> (Tensor, Tensor)", [](Tensor self) {
    Tensor x = widenFloat(self);
    return std::pair(convert(logSigmoid(x), self.dtype()),
                     convert(detach(exp(-abs(x))), self.dtype()));
  });
}

} // namespace tcc::ops
