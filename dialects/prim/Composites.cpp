// Composites, each with a gradient that is cheaper or more stable than that of its parts. Where a
// gradient needs a statistic of the forward pass it simply builds it again: the two merge later.
#include "prim/Elementwise.h"

#include <numbers>

using namespace mlir;

namespace tcc::prim {

Tensor sigmoid(Tensor x) { return unary<SigmoidOp>(x); }
Tensor SigmoidOp::decompose(Builder &b) { return 1 / (1 + exp(-b.use(getInput()))); }
void SigmoidOp::vjp(Gradients &grads) {
  Tensor y = grads.use(getResult());
  grads.add(getInput(), grads.of(getResult()) * (1 - y) * y);
}

Tensor silu(Tensor x) { return unary<SiluOp>(x); }
Tensor SiluOp::decompose(Builder &b) {
  Tensor x = b.use(getInput());
  return x / (1 + exp(-x));
}
void SiluOp::vjp(Gradients &grads) {
  Tensor x = grads.use(getInput());
  Tensor gate = sigmoid(x);
  grads.add(getInput(), grads.of(getResult()) * gate * fma(x, 1 - gate, 1));
}

static constexpr double geluCubic = 0.044715;
static constexpr double geluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

/// Twice the normal distribution function, less one.
static Tensor geluStep(Tensor x, bool approximate) {
  return approximate ? tanh(geluScale * fma(geluCubic, x * x * x, x))
                     : erf(x * (std::numbers::sqrt2 / 2));
}

Tensor gelu(Tensor x, bool approximate) {
  return x.builder().make<GeluOp>(x.type(), x.value(), approximate);
}
Tensor GeluOp::decompose(Builder &b) {
  Tensor x = b.use(getInput());
  return 0.5 * x * (1 + geluStep(x, getApproximate()));
}
void GeluOp::vjp(Gradients &grads) {
  grads.add(getInput(), grads.of(getResult()) * geluSlope(grads.use(getInput()), getApproximate()));
}

Tensor geluSlope(Tensor x, bool approximate) {
  return x.builder().make<GeluSlopeOp>(x.type(), x.value(), approximate);
}

Tensor GeluSlopeOp::decompose(Builder &b) {
  Tensor x = b.use(getInput());
  Tensor step = geluStep(x, getApproximate());
  Tensor density = getApproximate() ? fma(-step, step, 1) *
                                          fma(1.5 * geluCubic * geluScale, x * x, 0.5 * geluScale)
                                    : exp(-0.5 * (x * x)) * (0.5 * geluScale);
  return fma(x, density, 0.5 * (1 + step));
}

void GeluSlopeOp::vjp(Gradients &grads) {
  Tensor x = grads.use(getInput()), g = grads.of(getResult());
  if (!getApproximate())
    return grads.add(getInput(), g * exp(-0.5 * (x * x)) * (0.5 * geluScale) * (2 - x * x));
  Tensor step = geluStep(x, /*approximate=*/true);
  Tensor rate = fma(3 * geluCubic * geluScale, x * x, geluScale);
  grads.add(getInput(), g * fma(-step, step, 1) *
                            (rate + x * (3 * geluCubic * geluScale * x - step * rate * rate)));
}

namespace {

/// The parts of a softmax, shifted by the row's maximum so that nothing overflows.
struct Exponentials {
  Exponentials(Tensor x, int64_t axis)
      : largest(reduce(Reduction::Max, x, {axis})), shifted(x - largest), each(exp(shifted)),
        total(sum(each, {axis})) {}
  Tensor largest, shifted, each, total;
};

bool comesFromHalf(Value value) {
  while (byteWidth(typeOf(value).getDtype()) > 2 &&
         isa_and_nonnull<View, ConvertOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return byteWidth(typeOf(value).getDtype()) == 2;
}

/// Scales `deviation` by `scale` to normalize.
struct Moments {
  Moments(Tensor x, ArrayRef<int64_t> axes, double epsilon, bool centered)
      : deviation(centered ? x - mean(x, axes) : x),
        scale(rsqrt(mean(deviation * deviation, axes) + epsilon)) {}
  Tensor deviation, scale;
};

} // namespace

static TensorType alongAxis(Value input, int64_t axis) {
  requireElements(typeOf(input), Elements::Wide);
  requireAxis(typeOf(input), axis);
  return typeOf(input);
}

Tensor softmax(Tensor x, int64_t axis, DType dtype, bool safe) {
  return x.builder().make<SoftmaxOp>(x.type().with(dtype), x.value(), axis, safe);
}
TensorType SoftmaxOp::typeRule() {
  requireElements(getType(), Elements::Float);
  return alongAxis(getInput(), getAxis()).with(getType().getDtype());
}
Tensor SoftmaxOp::decompose(Builder &b) {
  Exponentials row(b.use(getInput()), getAxis());
  Tensor y = row.each * (1 / row.total);
  if (getSafe())
    y = select(equal(row.largest, identityOf(Reduction::Max, y.dtype())), 0, y);
  return convert(y, getType().getDtype());
}
void SoftmaxOp::vjp(Gradients &grads) {
  DType dtype = getInput().getType().getDtype();
  Tensor y = convert(grads.use(getResult()), dtype);
  Tensor g = convert(grads.of(getResult()), dtype);
  grads.add(getInput(), y * (g - sum(g * y, {getAxis()})));
}

Tensor logSoftmax(Tensor x, int64_t axis) {
  return x.builder().make<LogSoftmaxOp>(x.type(), x.value(), axis);
}
TensorType LogSoftmaxOp::typeRule() { return alongAxis(getInput(), getAxis()); }
Tensor LogSoftmaxOp::decompose(Builder &b) {
  Exponentials row(b.use(getInput()), getAxis());
  return row.shifted - log(row.total);
}
void LogSoftmaxOp::vjp(Gradients &grads) {
  Tensor g = grads.of(getResult());
  grads.add(getInput(), fma(exp(grads.use(getResult())), -sum(g, {getAxis()}), g));
}

Tensor normalize(Tensor x, ArrayRef<int64_t> axes, double epsilon, bool centered) {
  return x.builder().make<NormalizeOp>(x.type(), x.value(), axes, APFloat(epsilon), centered);
}
Tensor inverseDeviation(Tensor x, ArrayRef<int64_t> axes, double epsilon, bool centered) {
  return Moments(x, axes, epsilon, centered).scale;
}
TensorType NormalizeOp::typeRule() {
  requireAxes(getInput().getType(), getAxes());
  return uniformType(*this, Elements::Wide);
}
Tensor NormalizeOp::decompose(Builder &b) {
  Moments moments(b.use(getInput()), getAxes(), getEpsilon().convertToDouble(), getCentered());
  return moments.deviation * moments.scale;
}
void NormalizeOp::vjp(Gradients &grads) {
  Tensor y = grads.use(getResult());
  Tensor g = grads.of(getResult());
  Tensor scale = inverseDeviation(grads.use(getInput()), getAxes(), getEpsilon().convertToDouble(),
                                  getCentered());
  // A batch norm's weight is the same all along the axes. Without it, these two sums are those that
  // give the gradients of the weight and the bias.
  auto product = g.value().getDefiningOp<MulOp>();
  if (auto weight = product ? product.getRhs().getDefiningOp<BroadcastOp>() : nullptr) {
    Tensor own = grads.use(weight.getInput());
    if (llvm::all_of(getAxes(), [&](int64_t axis) { return own.size(axis) == 1; })) {
      g = grads.use(product.getLhs());
      scale = scale * own;
    }
  }
  Tensor across = getCentered() ? g - mean(g, getAxes()) : g;
  grads.add(getInput(), fma(y, -mean(g * y, getAxes()), across) * scale);
}

/// Where along the axis each row's target is.
static Tensor isTarget(Builder &b, CrossEntropyOp op) {
  ShapeRef sizes = op.getLogits().getType().getSizes();
  DType narrow = sizes[op.getAxis()].range().max <= llvm::maxIntN(32) ? DType::I32 : DType::I64;
  return equal(convert(b.iota(sizes, op.getAxis()), narrow),
               convert(b.use(op.getTargets()), narrow));
}

Tensor crossEntropy(Tensor logits, Tensor targets, int64_t axis, double smoothing) {
  return logits.builder().make<CrossEntropyOp>(logits.type(), logits.value(), targets.value(), axis,
                                               APFloat(smoothing));
}
TensorType CrossEntropyOp::typeRule() {
  TensorType type = withSize(alongAxis(getLogits(), getAxis()), getAxis(), 1);
  requireSame(getTargets().getType(), type.with(DType::I64), "the targets");
  return type;
}
Tensor CrossEntropyOp::decompose(Builder &b) {
  Tensor logits = b.use(getLogits());
  Exponentials row(logits, getAxis());
  // A masked sum picks the target in the pass that finds the maximum.
  Tensor expected = sum(select(isTarget(b, *this), logits, 0), {getAxis()}) - row.largest;
  if (double smoothing = getSmoothing().convertToDouble(); smoothing != 0)
    expected = fma(1 - smoothing, expected, smoothing * mean(row.shifted, {getAxis()}));
  return log(row.total) - expected;
}
void CrossEntropyOp::vjp(Gradients &grads) {
  Tensor logits = grads.use(getLogits());
  Builder &b = logits.builder();
  double smoothing = getSmoothing().convertToDouble();
  Tensor wanted = select(isTarget(b, *this), b.constant(1 - smoothing, logits.dtype()), 0);
  if (smoothing != 0)
    wanted = wanted + smoothing / b.size(logits.size(getAxis()), logits.dtype());
  Exponentials row(logits, getAxis());
  // With `exp`, issuing instructions would take about as long as reading 16-bit logits. The
  // exponent's rounding is far below that of their gradient.
  Tensor each = comesFromHalf(getLogits())
                    ? special(SpecialFunction::Exp2, {row.shifted * std::numbers::log2e})
                    : row.each;
  grads.add(getLogits(), grads.of(getResult()) * fma(each, 1 / row.total, -wanted));
}

} // namespace tcc::prim
