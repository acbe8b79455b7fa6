// Resizing, along one axis at a time. Each axis has a small table of positions and weights that all
// rows share, so a gradient sorts only that table. Coordinates are rounded as on CUDA.
#include "Axes.h"
#include "Cubic.h"
#include "Families.h"
#include "Pointwise.h"
#include "PullBack.h"
#include "tcc/Ops/Ensure.h"
#include "tcc/Symbolic/Relations.h"

#include <numbers>

namespace tcc::ops {
namespace {

enum class Filter : uint8_t { Nearest, NearestExact, Linear, Cubic, Lanczos };

struct Method {
  bool isNearest() const { return filter == Filter::Nearest || filter == Filter::NearestExact; }

  llvm::StringLiteral name;
  int64_t axes;
  Filter filter;
  bool antialias = false;
};

constexpr Method methods[] = {
    {"upsample_nearest1d", 1, Filter::Nearest},
    {"upsample_nearest2d", 2, Filter::Nearest},
    {"upsample_nearest3d", 3, Filter::Nearest},
    {"_upsample_nearest_exact1d", 1, Filter::NearestExact},
    {"_upsample_nearest_exact2d", 2, Filter::NearestExact},
    {"_upsample_nearest_exact3d", 3, Filter::NearestExact},
    {"upsample_linear1d", 1, Filter::Linear},
    {"upsample_bilinear2d", 2, Filter::Linear},
    {"upsample_trilinear3d", 3, Filter::Linear},
    {"upsample_bicubic2d", 2, Filter::Cubic},
    {"_upsample_bilinear2d_aa", 2, Filter::Linear, true},
    {"_upsample_bicubic2d_aa", 2, Filter::Cubic, true},
    {"_upsample_lanczos2d_aa", 2, Filter::Lanczos, true},
};

/// The change of one axis.
struct Resize {
  /// The distance in the input between neighbouring outputs.
  Tensor step(DType dtype) const {
    if (alignCorners)
      return b.size((from - 1) * min(to - 1, 1), dtype) / b.size(max(to - 1, 1), dtype);
    if (factor <= 0)
      return b.size(from, dtype) / b.size(to, dtype);
    Tensor inverse = b.constant(1 / factor, dtype);
    return ignoresFactor == 0 ? inverse
                              : select(b.size(ignoresFactor, DType::I64) > 0,
                                       b.size(from, dtype) / b.size(to, dtype), inverse);
  }

  /// A whole number that is at least 1 and at least the step.
  Expr widestStep() const {
    if (alignCorners)
      return max(ceilDiv(from - 1, max(to - 1, 1)), 1);
    return factor > 0 ? prim::Scalar(std::ceil(1 / factor)).toInteger() : ceilDiv(from, to);
  }

  Tensor outputs(DType dtype) const { return convert(b.iota({to}, 0), dtype); }

  Tensor read(Tensor x, Tensor positions) const {
    Tensor at = maximum(convert(positions, DType::I64), 0);
    return gather(x, minimum(at, b.size(from - 1, DType::I64)), axis);
  }

  /// A [taps, to] table, shaped to broadcast against what `read` gives.
  Tensor aligned(Tensor table, Tensor x) const {
    return reshape(table, join({table.sizes(), Shape(x.rank() - axis - 1, 1)}));
  }

  prim::Builder &b;
  int64_t axis;
  Expr from, to;
  /// The scale factor, if positive.
  double factor;
  bool alignCorners;
  /// A truth; see `ignoresFactor` below.
  Expr ignoresFactor;
};

Tensor nearest(Tensor x, const Resize &resize, bool exact) {
  // Where the step rounds down, some outputs read the element before.
  int64_t times = resize.to.hint() / std::max<int64_t>(resize.from.hint(), 1);
  if (resize.to == resize.from * times && (resize.factor <= 0 || resize.factor == double(times)) &&
      (exact || double(1 / float(times)) * double(times) >= 1)) {
    Tensor y = unsqueeze(x, resize.axis + 1);
    return mergeAxes(broadcast(y, withSize(y.sizes(), resize.axis + 1, times)), resize.axis,
                     resize.axis + 2);
  }
  Tensor at = resize.outputs(DType::F32);
  return resize.read(x, (exact ? at + 0.5 : at) * resize.step(DType::F32));
}

Tensor interpolate(Tensor x, const Resize &resize, bool cubic) {
  DType dtype = x.dtype();
  Tensor at = resize.outputs(dtype), step = resize.step(dtype);
  Tensor source = resize.alignCorners ? at * step : fma(at + 0.5, step, -0.5);
  if (!cubic)
    source = maximum(source, 0);
  Tensor before = floor(source), fraction = source - before;
  int64_t taps = cubic ? 4 : 2;
  Tensor offset = convert(resize.b.iota({taps, 1}, 0) - (cubic ? 1 : 0), dtype);
  Tensor weights = resize.aligned(
      cubic ? bicubicWeight(offset, fraction) : select(offset > 0, fraction, 1 - fraction), x);
  Tensor values = resize.read(x, before + offset);
  Tensor total;
  for (int64_t tap = 0; tap < taps; ++tap) {
    Tensor value = slice(values, resize.axis, tap, 1), weight = slice(weights, 0, tap, 1);
    total = total ? fma(value, weight, total) : value * weight;
  }
  return squeeze(total, {resize.axis});
}

int64_t radiusOf(Filter filter) {
  return filter == Filter::Linear ? 1 : filter == Filter::Cubic ? 2 : 3;
}

/// The filter's value within its radius.
Tensor weightOf(Filter filter, Tensor distance) {
  if (filter == Filter::Linear)
    return 1 - distance;
  if (filter == Filter::Cubic)
    return cubicWeight(distance, distance < 1, -0.5);
  Tensor angle = distance * std::numbers::pi;
  return select(distance > 0, 3 * sin(angle) * sin(angle / 3) / (angle * angle), 1);
}

/// Stretches the filter when shrinking, so that every input counts.
Tensor antialias(Tensor x, const Resize &resize, Filter filter) {
  prim::Builder &b = resize.b;
  DType dtype = x.dtype();
  int64_t radius = radiusOf(filter);
  Tensor step = resize.step(dtype), stretch = maximum(step, 1);
  Tensor centre = (resize.outputs(dtype) + 0.5) * step;
  Tensor begin = maximum(trunc(centre - stretch * radius + 0.5), 0);
  Tensor end = minimum(trunc(centre + stretch * radius + 0.5), b.size(resize.from, dtype));
  Expr taps = min(2 * radius * resize.widestStep() + 1, resize.from);
  Tensor at = begin + convert(b.iota({taps, 1}, 0), dtype);
  Tensor distance = abs((at - centre + 0.5) * (1 / stretch));
  Tensor weights = select((at < end) & (distance < radius), weightOf(filter, distance), 0);
  Tensor total = sum(weights, {0});
  weights = weights / select(equal(total, 0), 1, total);
  Tensor values = select(resize.aligned(at < end, x), resize.read(x, at), 0);
  return squeeze(sum(values * resize.aligned(weights, x), {resize.axis}), {resize.axis});
}

/// The truth that PyTorch takes the step along `axis` from the sizes, although it has a factor.
/// Its kernels do so in their shortcuts, which differ between the devices.
Expr ignoresFactor(const OpContext &ctx, const Method &method, ShapeRef from, ShapeRef to,
                   int64_t axis) {
  if (!ctx.ranOnCpu()) {
    Expr copies = method.isNearest() && method.axes == 1 ? 0 : 1;
    for (auto [before, after] : llvm::zip_equal(from, to))
      copies = min(copies, isEqual(before, after));
    return copies;
  }
  Expr isKept = isEqual(from[axis], to[axis]);
  if (method.filter == Filter::Linear || method.antialias)
    return isKept;
  if (method.filter != Filter::Nearest || method.axes != 2)
    return 0;
  constexpr int64_t smallImage = 128;
  return min(isAtMost(to[0] + to[1], smallImage), max(isKept, isEqual(2 * from[axis], to[axis])));
}

Tensor resizeImage(const OpContext &ctx, const Method &method, Tensor input, ShapeRef sizes,
                   bool alignCorners, llvm::ArrayRef<double> factors) {
  requireRank("the input", input, method.axes + 2);
  require(std::ssize(sizes) == method.axes, "output_size must have ", method.axes, " numbers");
  ShapeRef image = input.sizes().drop_front(2);
  for (auto [from, to] : llvm::zip_equal(image, sizes))
    require(ensureAtMost(input.builder(), 1, from) && ensureAtMost(input.builder(), 1, to),
            "cannot resize a size of ", from, " to ", to);
  Tensor x = method.isNearest() && !isFloat(input.dtype()) ? input : widenFloat(input);
  for (int64_t i = method.axes; i-- > 0;) {
    double factor = factors.empty() ? 0 : factors[i];
    // With a whole factor, the sizes give the same step.
    Expr bySizes = factor == std::trunc(factor) ? 0 : ignoresFactor(ctx, method, image, sizes, i);
    if (image[i] == sizes[i] && (factor <= 0 || factor == 1 || bySizes == 1))
      continue;
    Resize resize{x.builder(), i + 2, image[i], sizes[i], factor, alignCorners, bySizes};
    if (method.isNearest())
      x = nearest(x, resize, method.filter == Filter::NearestExact);
    else if (method.antialias)
      x = antialias(x, resize, method.filter);
    else
      x = interpolate(x, resize, method.filter == Filter::Cubic);
  }
  return convert(x, input.dtype());
}

Expr scaledSize(const Expr &size, double factor) {
  require(factor > 0, "a scale factor must be positive, but is ", factor);
  if (size.isConstant())
    return prim::Scalar(double(size.constantTerm()) * factor).toInteger();
  std::optional<Ratio> ratio = Ratio::of(factor);
  ratio = ratio ? ratio->times({size}) : std::nullopt;
  if (!ratio)
    fail("the scale factor of the dynamic size ", size,
         " must be a fraction with a denominator of "
         "at most 4096, but is ",
         factor, "; pass size= instead");
  return ratio->floor();
}

Tensor resizeBySizesOrFactors(const OpContext &ctx, const Method &method, Tensor x, Shape sizes,
                              bool alignCorners, const Doubles &factors) {
  require(sizes.empty() != factors.empty(), "give either output_size or scale_factors");
  requireRank("the input", x, method.axes + 2);
  require(factors.empty() || std::ssize(factors) == method.axes, "scale_factors must have ",
          method.axes, " numbers");
  for (auto [size, factor] : llvm::zip(x.sizes().drop_front(2), factors))
    sizes.push_back(scaledSize(size, factor));
  return resizeImage(ctx, method, x, sizes, alignCorners, factors);
}

/// The names that PyTorch gives the factors of the plain overloads. Unused ones pad them to three.
llvm::StringRef factorParameters(int64_t axes) {
  if (axes == 1)
    return "float? scales=None, float? second=None, float? third=None) -> Tensor";
  if (axes == 2)
    return "float? scales_h=None, float? scales_w=None, float? third=None) -> Tensor";
  return "float? scales_d=None, float? scales_h=None, float? scales_w=None) -> Tensor";
}

/// `AlignCorners` is bool for a method that has this parameter, and else empty.
template <typename... AlignCorners> void addMethod(OpTable &ops, const Method &method) {
  using Factor = std::optional<double>;
  std::string name = "aten::" + method.name.str();
  std::string align = sizeof...(AlignCorners) ? "bool align_corners, " : "";
  std::string rest = align + factorParameters(method.axes).str();
  std::string outputSize = concatenate("SymInt[", method.axes, "] output_size, ");
  auto plain = [&method](OpContext &ctx, Tensor x, const Shape &sizes, AlignCorners... corners,
                         Factor a, Factor b, Factor c) {
    return resizeImage(ctx, method, x, sizes, (corners || ...),
                       {a.value_or(0), b.value_or(0), c.value_or(0)});
  };
  ops.add(name + "(Tensor self, " + outputSize + rest, plain);
  ops.add(name + ".vec(Tensor input, SymInt[]? output_size, " + align +
              "float[]? scale_factors) -> Tensor",
          [&method](OpContext &ctx, Tensor x, const Shape &sizes, AlignCorners... corners,
                    const Doubles &factors) {
            return resizeBySizesOrFactors(ctx, method, x, sizes, (corners || ...), factors);
          });
  ops.add(name + "_backward(Tensor grad_output, " + outputSize + "SymInt[] input_size, " + rest,
          [plain](OpContext &ctx, Tensor gradient, const Shape &sizes, const Shape &inputSizes,
                  AlignCorners... corners, Factor a, Factor b, Factor c) {
            auto forward = [&](Tensor x) { return plain(ctx, x, sizes, corners..., a, b, c); };
            return pullBack(forward, inputSizes, gradient);
          });
}

} // namespace

void addInterpolation(OpTable &ops) {
  for (const Method &method : methods)
    method.isNearest() ? addMethod<>(ops, method) : addMethod<bool>(ops, method);
}

} // namespace tcc::ops
