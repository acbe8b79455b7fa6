// torchvision's deform_conv2d: each tap of each window reads the image at an offset of its own. As
// in torchvision, those values become the columns of one matmul.
#include "Axes.h"
#include "Families.h"
#include "GridSampling.h"
#include "Pointwise.h"
#include "tcc/Ops/Ensure.h"

namespace tcc::ops {
namespace {

struct Stepping {
  int64_t stride, padding, dilation;
};

Tensor withSizes(llvm::StringRef name, Tensor x, const Shape &sizes) {
  Tensor same = x.rank() == std::ssize(sizes) ? ensureSizes(x, sizes) : Tensor();
  require(static_cast<bool>(same), name.str(), " must have the sizes ", toString(sizes),
          ", but has ", toString(x.sizes()));
  return same;
}

/// What each tap reads, as [batch * groups, channels / groups, taps * windows]. `shifts` is
/// [batch * groups, kernel height, kernel width, 2, output height, output width].
Tensor readTaps(Tensor x, Tensor shifts, const std::array<Stepping, 2> &steps, int64_t groups) {
  Tensors places;
  for (int64_t axis : {0, 1}) {
    Tensor shift = squeeze(slice(shifts, 3, axis, 1), {3});
    auto [stride, padding, dilation] = steps.at(axis);
    Tensor regular =
        coordinates(shift, axis + 3) * stride - padding + coordinates(shift, axis + 1) * dilation;
    places.push_back(mergeAxes(convert(regular, x.dtype()) + shift, 1, 5));
  }
  return sampleLinearly(
      reshape(x, {x.size(0) * groups, floorDiv(x.size(1), groups), x.size(2), x.size(3)}), places);
}

Tensor deformConv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias,
                    int64_t strideH, int64_t strideW, int64_t padH, int64_t padW, int64_t dilationH,
                    int64_t dilationW, int64_t groups, int64_t offsetGroups, bool usesMask) {
  prim::Builder &b = input.builder();
  requireRank("the input", input, 4);
  requireRank("the weight", weight, 4);
  requireRank("the offset", offset, 4);
  Expr batch = input.size(0), channels = input.size(1), filters = weight.size(0);
  require(groups > 0 && ensureEqual(b, weight.size(1) * groups, channels) &&
              ensureEqual(b, mod(filters, groups), 0),
          "the weight does not fit ", channels, " channels in ", groups, " groups");
  require(offsetGroups > 0 && ensureEqual(b, mod(channels, offsetGroups), 0), "cannot divide ",
          channels, " channels among ", offsetGroups, " groups of offsets");

  std::array<Stepping, 2> steps = {{{strideH, padH, dilationH}, {strideW, padW, dilationW}}};
  ShapeRef kernel = weight.sizes().drop_front(2), windows = offset.sizes().drop_front(2);
  for (int64_t axis : {0, 1}) {
    auto [stride, padding, dilation] = steps.at(axis);
    require(stride > 0 && dilation > 0 && padding >= 0,
            "the stride and the dilation must be positive, and the padding not negative");
    Expr count =
        floorDiv(input.size(axis + 2) + 2 * padding - (kernel[axis] - 1) * dilation - 1, stride) +
        1;
    require(ensureEqual(b, windows[axis], count), "the offset must have the output's size ", count,
            " along dimension ", axis + 2, ", but has ", windows[axis]);
  }

  Tensor x = widenFloat(input);
  Expr taps = product(kernel), points = product(windows);
  Tensor shifts = withSizes("the offset", convert(widenFloat(offset), x.dtype()),
                            join({{batch, taps * 2 * offsetGroups}, windows}));
  Tensor columns =
      readTaps(x, reshape(shifts, join({batch * offsetGroups, kernel, Expr(2), windows})), steps,
               offsetGroups);
  if (usesMask) {
    Tensor factors = withSizes("the mask", convert(widenFloat(mask), x.dtype()),
                               join({{batch, taps * offsetGroups}, windows}));
    columns = columns * reshape(factors, {batch * offsetGroups, 1, taps * points});
  }

  // The types differ under autocast, which runs this op in f32.
  DType operands = weight.dtype() == input.dtype() ? input.dtype() : x.dtype();
  Expr depth = weight.size(1) * taps;
  Tensor sums =
      matmul(reshape(convert(weight, operands), {groups, floorDiv(filters, groups), depth}),
             reshape(convert(columns, operands), {batch, groups, depth, points}), {}, x.dtype());
  Tensor shift = alongAxis(convert(withSizes("the bias", bias, {filters}), x.dtype()), 1, 4);
  return convert(reshape(sums, join({{batch, filters}, windows})) + shift, input.dtype());
}

} // namespace

void addDeformableConvolution(OpTable &ops) {
  ops.add("torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, "
          "Tensor bias, SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, "
          "SymInt dilation_h, SymInt dilation_w, SymInt groups, SymInt offset_groups, "
          "bool use_mask) -> Tensor",
          deformConv2d);
}

} // namespace tcc::ops
