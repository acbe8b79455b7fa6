// The ops that PyTorch's autograd leaves in a joint graph. Each takes the gradient of a result, and
// gives that of an operand.
#include "Axes.h"
#include "Families.h"
#include "Losses.h"
#include "Pointwise.h"
#include "Views.h"

#include <cmath>
#include <numbers>

namespace tcc::ops {
namespace {

/// Makes an op on floats of any width from a function on f32 and f64.
template <typename... Parameters> auto widenedPair(Tensor (*body)(Tensor, Tensor, Parameters...)) {
  return [=](Tensor grad, Tensor x, Parameters... parameters) {
    DType dtype = promoteTypes(grad.dtype(), x.dtype());
    auto wide = [&](Tensor t) { return widenFloat(convert(t, dtype)); };
    return convert(body(wide(grad), wide(x), parameters...), dtype);
  };
}

Tensor ofTanh(Tensor g, Tensor y) { return g * (1 - y * y); }
Tensor ofSigmoid(Tensor g, Tensor y) { return g * (1 - y) * y; }
Tensor ofThreshold(Tensor g, Tensor x, double limit) { return select(x <= limit, 0, g); }
Tensor ofLeakyRelu(Tensor g, Tensor x, double slope) { return select(x > 0, g, g * slope); }
Tensor ofHardSigmoid(Tensor g, Tensor x) { return select(abs(x) < 3, g * (1.0 / 6), 0); }
Tensor ofHardShrink(Tensor g, Tensor x, double lambda) { return select(abs(x) <= lambda, 0, g); }
Tensor ofLogSigmoid(Tensor g, Tensor x) { return g * sigmoid(-x); }

Tensor ofHardTanh(Tensor g, Tensor x, double low, double high) {
  return select((x <= low) | (x >= high), 0, g);
}

Tensor ofHardSwish(Tensor g, Tensor x) {
  return select(x <= -3, 0, select(x < 3, g * (x / 3 + 0.5), g));
}

Tensor ofSilu(Tensor g, Tensor x) {
  Tensor s = sigmoid(x);
  return g * s * (1 + x * (1 - s));
}

Tensor ofMish(Tensor g, Tensor x) {
  Tensor t = tanh(log1p(exp(x)));
  return g * (t + x * sigmoid(x) * (1 - t * t));
}

Tensor ofSoftplus(Tensor g, Tensor x, double beta, double linearAbove) {
  return select(x * beta > linearAbove, g, g * sigmoid(x * beta));
}

Tensor ofElu(Tensor g, Tensor x, double alpha, double scale, double inputScale, bool isResult) {
  Tensor slope = isResult ? x + alpha * scale : exp(x * inputScale) * (alpha * scale);
  return select(x <= 0, g * inputScale * slope, g * scale);
}

Tensor ofGelu(Tensor g, Tensor x, llvm::StringRef approximate) {
  using namespace std::numbers;
  constexpr double peak = inv_sqrtpi / sqrt2, cubic = 0.044715;
  if (approximate == "none")
    return g * (0.5 * (1 + erf(x * (1 / sqrt2))) + x * exp(-0.5 * x * x) * peak);
  require(approximate == "tanh", "approximate must be 'none' or 'tanh'");
  Tensor t = tanh(2 * peak * (x + cubic * x * x * x));
  return g * (0.5 * (1 + t) + x * (1 - t * t) * peak * (1 + 3 * cubic * x * x));
}

Tensor ofGlu(Tensor g, Tensor x, int64_t dim) {
  int64_t axis = wrapAxis(dim, x.rank());
  requireRankAtLeast("the input", x, 1);
  Expr half = floorDiv(x.size(axis), 2);
  Tensor gate = sigmoid(slice(x, axis, half, half));
  return prim::concat({g * gate, ofSigmoid(g * slice(x, axis, 0, half), gate)}, axis);
}

/// The caller sums the weight's gradient over the axes that it was broadcast along.
std::pair<Tensor, Tensor> ofPrelu(Tensor g, Tensor x, Tensor weight) {
  return {select(x > 0, g, g * weight), select(x > 0, 0, g * x)};
}

Tensor sumAlong(Tensor x, int64_t dim) {
  return x.rank() == 0 ? x : sum(x, {wrapAxis(dim, x.rank())});
}

Tensor ofSoftmax(Tensor grad, Tensor output, int64_t dim, DType inputType) {
  Tensor y = widenFloat(output), product = widenFloat(grad) * y;
  return convert(product - y * sumAlong(product, dim), inputType);
}

Tensor ofLogSoftmax(Tensor grad, Tensor output, int64_t dim, DType inputType) {
  Tensor g = widenFloat(grad);
  return convert(g - exp(widenFloat(output)) * sumAlong(g, dim), inputType);
}

Tensor ofDropout(Tensor grad, Tensor mask, double scale) {
  Tensor g = widenFloat(grad);
  return convert(g * convert(mask, g.dtype()) * scale, grad.dtype());
}

Tensor ofNllLoss(Tensor grad, Tensor self, Tensor target, Tensor weight, int64_t reduction,
                 int64_t ignoreIndex, Tensor totalWeight) {
  requireRankAtLeast("the input", self, 1);
  int64_t axis = self.rank() > 1 ? 1 : 0;
  Shape rows = withSize(self.sizes(), axis, 1);
  Tensor g = -widenFloat(grad);
  if (reduction == noReduction)
    g = reshape(g, rows);
  else if (reduction == meanReduction)
    g = g / widenFloat(totalWeight);
  if (weight)
    g = g * alongAxis(widenFloat(weight), axis, self.rank());
  Tensor classes = reshape(convert(target, DType::I64), rows);
  Tensor isTarget = equal(coordinates(self, axis), classes) & notEqual(classes, ignoreIndex);
  return convert(select(isTarget, g, 0), self.dtype());
}

/// The gradient of a loss whose terms have this slope in `self`.
Tensor ofTerms(Tensor grad, Tensor slope, int64_t reduction, DType dtype) {
  Tensor g = slope * convert(grad, slope.dtype());
  if (reduction == meanReduction)
    g = g / g.builder().size(slope.numElements(), g.dtype());
  return convert(g, dtype);
}

Tensor errorOf(Tensor self, Tensor target) {
  Tensor x = widenFloat(self);
  return x - convert(target, x.dtype());
}

Tensor ofMseLoss(Tensor grad, Tensor self, Tensor target, int64_t reduction) {
  return ofTerms(grad, 2 * errorOf(self, target), reduction, self.dtype());
}

Tensor ofHuberLoss(Tensor grad, Tensor self, Tensor target, int64_t reduction, double delta) {
  Tensor slope = minimum(maximum(errorOf(self, target), -delta), delta);
  return ofTerms(grad, slope, reduction, self.dtype());
}

Tensor ofSmoothL1Loss(Tensor grad, Tensor self, Tensor target, int64_t reduction, double beta) {
  Tensor error = errorOf(self, target);
  Tensor slope = beta == 0 ? sign(error) : select(abs(error) >= beta, sign(error), error / beta);
  return ofTerms(grad, slope, reduction, self.dtype());
}

Tensor ofBinaryCrossEntropy(Tensor grad, Tensor self, Tensor target, Tensor weight,
                            int64_t reduction) {
  constexpr double least = 1e-12;
  Tensor x = widenFloat(self), slope = errorOf(self, target) / maximum((1 - x) * x, least);
  return ofTerms(grad, weight ? slope * convert(weight, x.dtype()) : slope, reduction,
                 self.dtype());
}

int64_t axisOf(int64_t dim, const Shape &sizes) {
  require(!sizes.empty(), "the input has no dimensions");
  return wrapAxis(dim, std::ssize(sizes));
}

Tensor ofSlice(Tensor grad, const Shape &sizes, int64_t dim, const Expr &start, Unused,
               int64_t step) {
  int64_t axis = axisOf(dim, sizes);
  require(step > 0, "the step must be positive");
  requireRank("the gradient", grad, std::ssize(sizes));
  if (grad.size(axis) == 0)
    return grad.builder().constant(0, grad.dtype(), sizes);
  return padTo(grad, axis, max(wrapPosition(grad.builder(), start, sizes[axis]), 0), sizes[axis],
               step);
}

Tensor ofSelect(Tensor grad, const Shape &sizes, int64_t dim, const Expr &index) {
  int64_t axis = axisOf(dim, sizes);
  return padTo(reshape(grad, withSize(sizes, axis, 1)), axis,
               wrapPosition(grad.builder(), index, sizes[axis]), sizes[axis]);
}

/// A negative `eps` is none, as in PyTorch.
Tensor ofLogit(Tensor grad, Tensor x, std::optional<double> eps) {
  bool clamps = eps && *eps >= 0;
  double least = clamps ? *eps : 0;
  return select((x < least) | (x > 1 - least), clamps ? 0 : std::nan(""), grad / (x * (1 - x)));
}

void addActivationGradients(OpTable &ops) {
  auto add = [&](llvm::StringRef name, llvm::StringRef rest, auto body) {
    ops.add(("aten::" + name + "_backward(Tensor grad_output, " + rest + ") -> Tensor").str(),
            widenedPair(body));
  };
  add("tanh", "Tensor output", ofTanh);
  add("sigmoid", "Tensor output", ofSigmoid);
  add("logit", "Tensor self, float? eps=None", ofLogit);
  add("silu", "Tensor self", ofSilu);
  add("mish", "Tensor self", ofMish);
  add("gelu", "Tensor self, *, str approximate='none'", ofGelu);
  add("glu", "Tensor self, int dim", ofGlu);
  add("threshold", "Tensor self, Scalar threshold", ofThreshold);
  add("leaky_relu", "Tensor self, Scalar negative_slope, bool self_is_result", ofLeakyRelu);
  add("hardtanh", "Tensor self, Scalar min_val, Scalar max_val", ofHardTanh);
  add("hardsigmoid", "Tensor self", ofHardSigmoid);
  add("hardswish", "Tensor self", ofHardSwish);
  add("softplus", "Tensor self, Scalar beta, Scalar threshold", ofSoftplus);
  add("softshrink", "Tensor self, Scalar lambd", ofHardShrink);
  add("log_sigmoid", "Tensor self, Tensor buffer", ofLogSigmoid);
  ops.add("aten::_prelu_kernel_backward(Tensor grad_output, Tensor self, Tensor weight) -> "
          "(Tensor, Tensor)",
          ofPrelu);
  ops.add("aten::hardshrink_backward(Tensor grad_out, Tensor self, Scalar lambd) -> Tensor",
          widenedPair(ofHardShrink));
  ops.add("aten::elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, "
          "bool is_result, Tensor self_or_result) -> Tensor",
          [](Tensor grad, double alpha, double scale, double inputScale, bool isResult, Tensor x) {
            return widenedPair(ofElu)(grad, x, alpha, scale, inputScale, isResult);
          });
}

void addLossGradients(OpTable &ops) {
  std::string operands = "_backward(Tensor grad_output, Tensor self, Tensor target, ";
  for (const char *name : {"aten::nll_loss", "aten::nll_loss2d"})
    ops.add(
        name + operands +
            "Tensor? weight, int reduction, SymInt ignore_index, Tensor total_weight) -> Tensor",
        ofNllLoss);
  ops.add("aten::mse_loss" + operands + "int reduction) -> Tensor", ofMseLoss);
  ops.add("aten::huber_loss" + operands + "int reduction, float delta) -> Tensor", ofHuberLoss);
  ops.add("aten::smooth_l1_loss" + operands + "int reduction, float beta) -> Tensor",
          ofSmoothL1Loss);
  ops.add("aten::binary_cross_entropy" + operands +
              "Tensor? weight=None, int reduction=1) -> Tensor",
          ofBinaryCrossEntropy);
}

} // namespace

void addBackward(OpTable &ops) {
  addActivationGradients(ops);
  addLossGradients(ops);
  llvm::StringRef softmax =
      "(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype) -> Tensor";
  addEach(ops, {"_softmax_backward_data"}, softmax, ofSoftmax);
  addEach(ops, {"_log_softmax_backward_data"}, softmax, ofLogSoftmax);
  ops.add("aten::native_dropout_backward(Tensor grad_output, Tensor mask, float scale) -> Tensor",
          ofDropout);
  ops.add("aten::slice_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt start, "
          "SymInt end, SymInt step) -> Tensor",
          ofSlice);
  ops.add("aten::select_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt index) "
          "-> Tensor",
          ofSelect);
}

} // namespace tcc::ops
