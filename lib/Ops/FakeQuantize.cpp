// The rounding that quantization-aware training puts into a float model.
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"

namespace tcc::ops {
namespace {

/// The gradient passes wherever the value is not clamped, which the second result shows.
std::pair<Tensor, Tensor> quantizeWithMask(Tensor self, Tensor scale, Tensor zero, int64_t least,
                                           int64_t most) {
  require(least <= most, "quant_min must not be above quant_max");
  Tensor x = widenFloat(self);
  scale = convert(detach(scale), DType::F32);
  zero = convert(detach(zero), x.dtype());
  Tensor level = roundToEven(x * convert(1 / scale, x.dtype())) + zero;
  Tensor value = (minimum(maximum(level, least), most) - zero) * convert(scale, x.dtype());
  Tensor isInside = (level >= least) & (level <= most);
  return {convert(redirect(value, select(isInside, x, 0)), self.dtype()), isInside};
}

std::pair<Tensor, Tensor> perTensor(OpContext &ctx, Tensor self, const TensorOrNumber &scale,
                                    const TensorOrNumber &zero, int64_t least, int64_t most) {
  Tensor step = reshape(ctx.cast(scale, DType::F32), {});
  return quantizeWithMask(self, step, reshape(ctx.cast(zero, DType::F32), {}), least, most);
}

std::pair<Tensor, Tensor> perChannel(Tensor self, Tensor scale, Tensor zero, int64_t dim,
                                     int64_t least, int64_t most) {
  requireRankAtLeast("the input", self, 1);
  require(isInteger(zero.dtype()), "zero points that are floats are not supported");
  int64_t axis = wrapAxis(dim, self.rank());
  Tensor steps = alongAxis(scale, axis, self.rank());
  return quantizeWithMask(self, steps, alongAxis(zero, axis, self.rank()), least, most);
}

template <typename... Parameters>
auto withoutMask(std::pair<Tensor, Tensor> (*quantize)(Parameters...)) {
  return [quantize](Parameters... parameters) { return quantize(parameters...).first; };
}

/// The scale and the zero point whose levels cover [low, high] and hold 0, as FBGEMM chooses them.
std::pair<Tensor, Tensor> chooseLevels(OpContext &ctx, Tensor low, Tensor high, int64_t least,
                                       int64_t most, bool symmetric) {
  auto wide = [](Tensor x) { return convert(x, DType::F64); };
  int64_t steps = most - least, above = steps / 2, below = above + 1;
  Tensor isCentred = (low < 0) & (high > 0) & ctx.cast(symmetric, DType::Bool);
  Tensor unit = wide(maximum(-low / below, high / above));
  low = select(isCentred, convert(unit * -below, low.dtype()), minimum(low, 0));
  high = select(isCentred, convert(unit * above, high.dtype()), maximum(high, 0));

  Tensor scale = convert((wide(high) - wide(low)) / steps, DType::F32);
  scale = select(isInfinite(1 / scale), 0.1, scale);
  Tensor first = wide(low) / wide(scale), last = wide(high) / wide(scale);
  Tensor zero =
      select(std::abs(least) + abs(first) < std::abs(most) + abs(last), least - first, most - last);
  zero = select(isCentred, static_cast<double>(least + most) / 2, zero);
  constexpr double leastScaleOnCpu = 6.1e-5;
  return {ctx.ranOnCpu() ? maximum(scale, leastScaleOnCpu) : scale,
          roundToEven(minimum(maximum(zero, least), most))};
}

/// Returns the output, where it passes a gradient, and the new state in the schema's order.
Tensors observeAndQuantize(OpContext &ctx, Tensor self, Tensor observes, Tensor quantizes,
                           Tensor low, Tensor high, Tensor scale, Tensor zero, double rate,
                           int64_t least, int64_t most, int64_t dim, bool isPerChannel,
                           bool symmetric) {
  Ints axes = axisRange(0, self.rank());
  Shape sizes(self.rank(), 1);
  if (isPerChannel) {
    requireRankAtLeast("the input", self, 1);
    int64_t axis = wrapAxis(dim, self.rank());
    axes.erase(axes.begin() + axis);
    sizes[axis] = self.size(axis);
  }
  for (Tensor state : {low, high, scale, zero})
    require(state.numElements() == product(sizes),
            "the observer gets its sizes in its first call; run the model once before export");
  auto isOn = [](Tensor flag) { return isNonzero(reshape(flag, {})); };
  auto follow = [&](Tensor running, prim::Reduction kind) {
    Tensor seen =
        reshape(convert(reduce(kind, detach(self), axes), running.dtype()), running.sizes());
    Tensor average = select(isInfinite(running), seen, running + rate * (seen - running));
    return select(isOn(observes), average, running);
  };
  low = follow(low, prim::Reduction::Min);
  high = follow(high, prim::Reduction::Max);
  auto replace = [&](Tensor old, Tensor chosen) {
    return select(isOn(quantizes), reshape(convert(chosen, old.dtype()), old.sizes()), old);
  };
  auto [step, origin] =
      chooseLevels(ctx, widenFloat(low), widenFloat(high), least, most, symmetric);
  scale = replace(scale, step);
  zero = replace(zero, origin);
  auto [rounded, isInside] =
      quantizeWithMask(self, reshape(scale, sizes), reshape(zero, sizes), least, most);
  return {
      select(isOn(quantizes), rounded, self), isInside | ~isOn(quantizes), low, high, scale, zero};
}

/// The forms that write the state, and return only so many results.
template <size_t NumResults, typename... Parameters>
auto updating(Tensors (*observe)(OpContext &, Parameters...)) {
  return [observe](OpContext &ctx, Parameters... parameters) {
    Tensors results = observe(ctx, parameters...);
    constexpr std::array state = {"running_min", "running_max", "scale", "zero_point"};
    for (auto [name, value] : llvm::zip_equal(state, llvm::drop_begin(results, 2)))
      ctx.mutate(name, value);
    results.truncate(NumResults);
    return results;
  };
}

void addObservers(OpTable &ops) {
  llvm::StringRef signature =
      "(Tensor self, Tensor observer_on, Tensor fake_quant_on, Tensor running_min, "
      "Tensor running_max, Tensor scale, Tensor zero_point, float averaging_const, int quant_min, "
      "int quant_max, int ch_axis, bool per_row_fake_quant=False, bool symmetric_quant=False) "
      "-> Tensor[]";
  addEach(ops, {"fused_moving_avg_obs_fake_quant"}, signature, updating<1>(observeAndQuantize));
  addEach(ops, {"_fused_moving_avg_obs_fq_helper"}, signature, updating<2>(observeAndQuantize));
  addEach(ops, {"_fused_moving_avg_obs_fq_helper_functional"}, signature, observeAndQuantize);
}

} // namespace

void addFakeQuantize(OpTable &ops) {
  addObservers(ops);
  std::string operands = "(Tensor self, Tensor scale, Tensor zero_point, ";
  std::string range = "int quant_min, int quant_max) -> ";
  addEach(ops,
          {"fake_quantize_per_tensor_affine", "fake_quantize_per_tensor_affine.tensor_qparams"},
          operands + range + "Tensor", withoutMask(perTensor));
  addEach(ops, {"fake_quantize_per_tensor_affine_cachemask"}, operands + range + "(Tensor, Tensor)",
          perTensor);
  addEach(ops, {"fake_quantize_per_channel_affine"}, operands + "int axis, " + range + "Tensor",
          withoutMask(perChannel));
  addEach(ops, {"fake_quantize_per_channel_affine_cachemask"},
          operands + "int axis, " + range + "(Tensor, Tensor)", perChannel);
}

} // namespace tcc::ops
