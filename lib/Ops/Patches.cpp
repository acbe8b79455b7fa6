// Ops that move elements between an image's channels and its spatial axes.
#include "Families.h"
#include "Pointwise.h"
#include "PullBack.h"
#include "Windows.h"
#include "tcc/Ops/Ensure.h"

namespace tcc::ops {
namespace {

/// `x`, with the size of `dim` written as a multiple of `parts`.
Tensor divisible(Tensor x, int64_t dim, const Expr &parts) {
  require(!provablyLess(parts, 1), "the factor must be positive, but is ", parts);
  int64_t axis = wrapAxis(dim, x.rank());
  Tensor whole = ensureSizes(x, withSize(x.sizes(), axis, floorDiv(x.size(axis), parts) * parts));
  require(static_cast<bool>(whole), "a size of ", x.size(axis), " is not divisible by ", parts);
  return whole;
}

Tensor pixelShuffle(Tensor x, int64_t factor) {
  requireRankAtLeast("the input", x, 3);
  require(factor > 0, "the factor must be positive, but is ", factor);
  x = divisible(x, -3, Expr(factor) * factor);
  ShapeRef batch = x.sizes().drop_back(3);
  Expr channels = floorDiv(x.size(-3), Expr(factor) * factor);
  Expr height = x.size(-2), width = x.size(-1);
  Tensor split = reshape(x, {product(batch) * channels, factor, factor, height, width});
  return reshape(transpose(split, {0, 3, 1, 4, 2}),
                 join({batch, {channels, height * factor, width * factor}}));
}

Tensor pixelUnshuffle(Tensor x, int64_t factor) {
  requireRankAtLeast("the input", x, 3);
  x = divisible(divisible(x, -2, factor), -1, factor);
  Expr height = floorDiv(x.size(-2), factor), width = floorDiv(x.size(-1), factor);
  Tensor split = reshape(x, {product(x.sizes().drop_back(2)), height, factor, width, factor});
  return reshape(transpose(split, {0, 2, 4, 1, 3}),
                 join({x.sizes().drop_back(3), {x.size(-3) * factor * factor, height, width}}));
}

Tensor channelShuffle(Tensor x, const Expr &groups) {
  requireRankAtLeast("the input", x, 3);
  x = divisible(x, 1, groups);
  Tensor split = reshape(
      x, {x.size(0), groups, floorDiv(x.size(1), groups), product(x.sizes().drop_front(2))});
  return reshape(swapAxes(split, 1, 2), x.sizes());
}

Tensor imageToColumns(Tensor x, const Ints &kernel, const Ints &dilation, const Ints &padding,
                      const Ints &stride) {
  Windows windows = Sliding{kernel, stride, padding, dilation}.over(x, 2);
  const Window &rows = windows[0], &columns = windows[1];
  Tensor taps = stackTaps(stackTaps(isFloat(x.dtype()) ? widen(x) : x, columns, 0), rows, 0);
  taps = transpose(mergeAxes(taps, 0, x.rank() - 2), {0, 2, 4, 1, 3});
  return reshape(convert(taps, x.dtype()),
                 join({x.sizes().drop_back(3),
                       {x.size(-3) * rows.taps * columns.taps, rows.count * columns.count}}));
}

Tensor columnsToImage(Tensor columns, const Shape &plane, const Ints &kernel, const Ints &dilation,
                      const Ints &padding, const Ints &stride) {
  requireImage(columns, 1);
  require(plane.size() == 2 && kernel.size() == 2,
          "output_size and kernel_size must each have 2 numbers");
  columns = divisible(columns, -2, Expr(kernel[0]) * kernel[1]);
  Expr channels = floorDiv(columns.size(-2), Expr(kernel[0]) * kernel[1]);
  auto forward = [&](Tensor x) {
    Tensor result = imageToColumns(x, kernel, dilation, padding, stride);
    requireSizes("the input", columns, result.sizes());
    return result;
  };
  Tensor numbers = columns.dtype() == DType::Bool ? convert(columns, DType::F32) : columns;
  return convert(pullBack(forward, join({columns.sizes().drop_back(2), channels, plane}), numbers),
                 columns.dtype());
}

Tensor unfoldBackward(Tensor gradient, const Shape &sizes, int64_t dim, int64_t size,
                      int64_t step) {
  auto forward = [&](Tensor x) {
    if (x.rank() == 0)
      return slice(unsqueeze(x, 0), 0, 0, size);
    int64_t axis = wrapAxis(dim, x.rank());
    require(step > 0 && size >= 0 && ensureAtMost(x.builder(), size, x.size(axis)), "a window of ",
            size, " with a step of ", step, " does not fit in a size of ", x.size(axis));
    if (size == 0)
      return fullLike(widen(gradient), 0);
    Ints order = axisRange(0, x.rank() + 1);
    std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
    Window window{axis, x.size(axis), floorDiv(x.size(axis) - size, step) + 1, size, step};
    return transpose(stackTaps(x, window, 0), order);
  };
  return pullBack(forward, sizes, gradient);
}

} // namespace

void addPatches(OpTable &ops) {
  ops.add("aten::pixel_shuffle(Tensor self, int upscale_factor) -> Tensor", pixelShuffle);
  ops.add("aten::pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor", pixelUnshuffle);
  addEach(ops, {"channel_shuffle", "native_channel_shuffle"},
          "(Tensor self, SymInt groups) -> Tensor", channelShuffle);
  ops.add("aten::im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, "
          "int[2] stride) -> Tensor",
          imageToColumns);
  ops.add("aten::col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, "
          "int[2] padding, int[2] stride) -> Tensor",
          columnsToImage);
  ops.add("aten::unfold_backward(Tensor grad_in, SymInt[] input_sizes, int dim, int size, "
          "int step) -> Tensor",
          unfoldBackward);
}

} // namespace tcc::ops
