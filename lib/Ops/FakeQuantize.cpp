// The rounding that quantization-aware training puts into a float model.
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"

namespace tcc::ops {
namespace {

/// The gradient passes wherever the value is not clamped.
Tensor fakeQuantize(Tensor self, Tensor scale, Tensor zero, int64_t least, int64_t most) {
  require(least <= most, "quant_min must not be above quant_max");
  Tensor x = widenFloat(self);
  scale = convert(detach(scale), DType::F32);
  zero = convert(detach(zero), x.dtype());
  Tensor level = roundToEven(x * convert(1 / scale, x.dtype())) + zero;
  Tensor value = (minimum(maximum(level, least), most) - zero) * convert(scale, x.dtype());
  return convert(redirect(value, select((level >= least) & (level <= most), x, 0)), self.dtype());
}

} // namespace

void addFakeQuantize(OpTable &ops) {
  std::string operands = "(Tensor self, Tensor scale, Tensor zero_point, ";
  std::string range = "int quant_min, int quant_max) -> Tensor";
  addEach(ops,
          {"fake_quantize_per_tensor_affine", "fake_quantize_per_tensor_affine.tensor_qparams"},
          operands + range,
          [](OpContext &ctx, Tensor self, const TensorOrNumber &scale, const TensorOrNumber &zero,
             int64_t least, int64_t most) {
            Tensor step = reshape(ctx.cast(scale, DType::F32), {});
            return fakeQuantize(self, step, reshape(ctx.cast(zero, DType::F32), {}), least, most);
          });
  addEach(ops, {"fake_quantize_per_channel_affine"}, operands + "int axis, " + range,
          [](Tensor self, Tensor scale, Tensor zero, int64_t dim, int64_t least, int64_t most) {
            requireRankAtLeast("the input", self, 1);
            require(isInteger(zero.dtype()), "zero points that are floats are not supported");
            int64_t axis = wrapAxis(dim, self.rank());
            Tensor steps = alongAxis(scale, axis, self.rank());
            return fakeQuantize(self, steps, alongAxis(zero, axis, self.rank()), least, most);
          });
}

} // namespace tcc::ops
