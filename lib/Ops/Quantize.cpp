// The ops that PT2E quantization leaves in a converted model. None passes a gradient.
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"

namespace tcc::ops {
namespace {

using Level = const TensorOrNumber &;
using MaybeType = std::optional<DType>;

/// A scale and a zero point, which may be null, that broadcast against the values.
struct Levels {
  Tensor scale, zero;
};

Levels ofTensor(OpContext &ctx, Level scale, Level zero) {
  return {reshape(ctx.cast(scale, DType::F64), {}), reshape(ctx.cast(zero, DType::F32), {})};
}

Levels ofChannels(Tensor x, Tensor scale, Tensor zero, int64_t dim) {
  requireRankAtLeast("the input", x, 1);
  int64_t axis = wrapAxis(dim, x.rank());
  return {alongAxis(scale, axis, x.rank()), zero ? alongAxis(zero, axis, x.rank()) : zero};
}

/// Each group of `x` as a row, and the levels of those rows.
std::pair<Tensor, Levels> inGroups(Tensor x, Tensor scale, Tensor zero) {
  Expr groups = scale.numElements();
  require(groups != 0, "there must be a scale");
  return {reshape(x, {groups, floorDiv(x.numElements(), groups)}),
          {alongAxis(scale, 0, 2), zero ? alongAxis(zero, 0, 2) : zero}};
}

/// Ties go to the even level with `shiftsFirst`, and else to the even distance from the zero point.
Tensor quantize(OpContext &ctx, Tensor x, Tensor inverse, Tensor zero, Level least, Level most,
                DType dtype, bool shiftsFirst = false) {
  DType common = promoteTypes(x.dtype(), inverse.dtype());
  Tensor steps = convert(x, common) * convert(inverse, common);
  zero = convert(zero, common);
  Tensor level = shiftsFirst ? roundToEven(steps + zero) : roundToEven(steps) + zero;
  auto bound = [&](Level limit) { return reshape(ctx.cast(limit, common), {}); };
  return convert(detach(minimum(maximum(level, bound(least)), bound(most))), dtype);
}

Tensor dequantize(Tensor x, Levels levels, DType dtype) {
  Tensor scale = widenFloat(levels.scale), steps = convert(x, scale.dtype());
  if (levels.zero)
    steps = steps - convert(levels.zero, scale.dtype());
  return convert(detach(steps * scale), dtype);
}

/// The levels that dynamic quantization chooses, which span the values and 0.
template <bool Symmetric>
std::pair<Tensor, Tensor> chooseLevels(Tensor input, int64_t least, int64_t most, double leastScale,
                                       DType dtype) {
  Tensor x = flatten(detach(widenFloat(input)));
  Tensor low = minimum(reduce(prim::Reduction::Min, x, {0}), 0);
  Tensor high = maximum(reduce(prim::Reduction::Max, x, {0}), 0);
  Tensor span = Symmetric ? 2 * maximum(-low, high) : high - low;
  Tensor scale = maximum(span / (most - least), leastScale);
  Tensor zero = Symmetric ? fullLike(scale, dtype == DType::U8 ? 128 : 0)
                          : minimum(least - roundToEven(low / scale), most);
  return {convert(scale, DType::F64), convert(zero, DType::I64)};
}

void define(OpTable &ops, Names names, const std::string &parameters, auto function) {
  for (llvm::StringRef name : names)
    ops.add(concatenate("quantized_decomposed::", name.str(), "(Tensor input, ", parameters,
                        ") -> Tensor"),
            function);
}

} // namespace

void addQuantize(OpTable &ops) {
  std::string range = "int quant_min, int quant_max, ScalarType dtype";
  std::string single = "Tensor scale, Tensor zero_point, " + range;
  std::string several = "Tensor scales, Tensor zero_points, ";
  std::string optional = "Tensor scales, Tensor? zero_points, ";
  std::string output = ", *, ScalarType? out_dtype=None";

  define(
      ops, {"quantize_per_tensor", "quantize_per_tensor.tensor", "quantize_per_tensor.tensor2"},
      single,
      [](OpContext &ctx, Tensor x, Level scale, Level zero, Level least, Level most, DType dtype) {
        Levels levels = ofTensor(ctx, scale, zero);
        x = widenFloat(x);
        return quantize(ctx, x, convert(1 / levels.scale, x.dtype()), levels.zero, least, most,
                        dtype);
      });
  define(ops,
         {"dequantize_per_tensor", "dequantize_per_tensor.tensor", "dequantize_per_tensor.tensor2"},
         single + output,
         [](OpContext &ctx, Tensor x, Level scale, Level zero, Unused, Unused, Unused,
            MaybeType dtype) {
           Levels levels = ofTensor(ctx, scale, zero);
           DType result = dtype.value_or(DType::F32);
           return dequantize(x, {convert(levels.scale, computeType(result)), levels.zero}, result);
         });

  define(ops, {"quantize_per_channel"}, several + "int axis, " + range,
         [](OpContext &ctx, Tensor x, Tensor scale, Tensor zero, int64_t dim, Level least,
            Level most, DType dtype) {
           Levels levels = ofChannels(x, scale, zero, dim);
           return quantize(ctx, widenFloat(x), 1 / levels.scale, levels.zero, least, most, dtype);
         });
  define(ops, {"dequantize_per_channel"}, optional + "int axis, " + range + output,
         [](Tensor x, Tensor scale, Tensor zero, int64_t dim, Unused, Unused, Unused,
            MaybeType dtype) {
           return dequantize(x, ofChannels(x, scale, zero, dim), dtype.value_or(DType::F32));
         });

  std::string choice = ".tensor(Tensor input, int quant_min, int quant_max, float eps, ScalarType "
                       "dtype) -> (Tensor, Tensor)";
  ops.add("quantized_decomposed::choose_qparams" + choice, chooseLevels<false>);
  ops.add("quantized_decomposed::choose_qparams_symmetric" + choice, chooseLevels<true>);

  // A token is a group as long as the last axis.
  auto quantizeGroups = [](OpContext &ctx, Tensor x, Tensor scale, Tensor zero, Level least,
                           Level most, DType dtype) {
    auto [rows, levels] = inGroups(x, scale, zero);
    return reshape(quantize(ctx, rows, 1 / levels.scale, levels.zero, least, most, dtype,
                            /*shiftsFirst=*/true),
                   x.sizes());
  };
  auto dequantizeGroups = [](OpContext &ctx, Tensor x, Tensor scale, Tensor zero) {
    auto [rows, levels] = inGroups(x, scale, zero);
    return reshape(dequantize(rows, levels, ctx.defaultFloat()), x.sizes());
  };
  define(ops, {"quantize_per_token", "quantize_per_channel_group"},
         several + range + ", int group_size=128", quantizeGroups);
  define(ops, {"dequantize_per_token"}, several + range + ", ScalarType? output_dtype=None",
         dequantizeGroups);
  define(ops, {"dequantize_per_channel_group"},
         optional + range + ", int group_size=128, ScalarType? output_dtype=None",
         dequantizeGroups);
}

} // namespace tcc::ops
