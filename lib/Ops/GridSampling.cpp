// Reading an image at coordinates that a tensor holds, and affine grids of such coordinates.
#include "GridSampling.h"
#include "Axes.h"
#include "Cubic.h"
#include "Families.h"
#include "Pointwise.h"
#include "PullBack.h"

namespace tcc::ops {
namespace {

// In the order of PyTorch's numbers.
enum class Filter : uint8_t { Linear, Nearest, Cubic };
enum class Outside : uint8_t { Zeros, Border, Reflection };

/// The coordinates along one axis of the image.
struct Ruler {
  /// From [-1, 1] to pixels.
  Tensor toPixels(Tensor x) const {
    return alignCorners ? (x + 1) / 2 * (size - 1) : fma(x + 1, size, -1) / 2;
  }

  /// A point on the border has no gradient, and NaN becomes 0.
  Tensor clip(Tensor x) const { return select(x > 0, select(x < size - 1, x, size - 1), 0); }

  Tensor reflect(Tensor x) const {
    double edge = alignCorners ? 0 : -0.5;
    Tensor span = alignCorners ? size - 1 : size;
    Tensor distance = select(x < edge, edge - x, x - edge);
    Tensor rest = rem(distance, span);
    Tensor isFlipped = rem(floor(detach(distance) / span), 2) > 0;
    return select(isFlipped, span - rest, rest) + edge;
  }

  Tensor bringInside(Tensor x) const {
    if (outside == Outside::Zeros)
      return x;
    return clip(outside == Outside::Reflection ? reflect(x) : x);
  }

  Tensor size;
  Outside outside;
  bool alignCorners;
};

/// Moves NaN and huge coordinates to a place outside the image whose weights are finite.
Tensor tame(Tensor x) { return select(abs(detach(x)) < 0x1p31, x, -100); }

/// The pixels that each point reads along one axis. The leading axis counts them.
struct Taps {
  Tensor pixels;
  /// Null for the nearest pixel.
  Tensor weights;
};

Taps tapsOf(Tensor place, const Ruler &ruler, Filter filter) {
  Tensor x = unsqueeze(place, 0);
  if (filter != Filter::Cubic)
    x = tame(ruler.bringInside(x));
  if (filter == Filter::Nearest)
    return {roundToEven(detach(x)), {}};
  Tensor before = floor(detach(x)), fraction = x - before;
  Shape sizes = withSize(Shape(x.rank(), 1), 0, filter == Filter::Cubic ? 4 : 2);
  Tensor tap = convert(x.builder().iota(sizes, 0), x.dtype());
  if (filter == Filter::Linear)
    return {before + tap, select(tap > 0, fraction, 1 - fraction)};
  return {ruler.bringInside(before + (tap - 1)), bicubicWeight(tap - 1, fraction)};
}

/// Combines each tap of `outer` with each of `inner`. A null `outer` has no effect.
Tensor cross(Tensor outer, Tensor inner, Tensor (*combine)(prim::Operand, prim::Operand)) {
  return outer ? mergeAxes(combine(unsqueeze(outer, 1), inner), 0, 2) : inner;
}

Ruler rulerAlong(Tensor x, int64_t axis, Outside outside, bool alignCorners) {
  return {x.builder().size(x.size(axis), x.dtype()), outside, alignCorners};
}

/// See sampleLinearly.
Tensor sampleAt(Tensor x, const Tensors &places, Filter filter, Outside outside,
                bool alignCorners) {
  prim::Builder &b = x.builder();
  Tensor positions = b.iota({1, x.size(0), 1}, 1), isInside, weights;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    Ruler ruler = rulerAlong(x, axis, outside, alignCorners);
    Taps taps = tapsOf(places[axis - 2], ruler, filter);
    Tensor fits = (taps.pixels >= 0) & (taps.pixels < ruler.size);
    positions = cross(positions * b.size(x.size(axis), DType::I64),
                      convert(select(fits, taps.pixels, 0), DType::I64), prim::operator+);
    isInside = cross(isInside, fits, prim::operator&);
    weights = cross(weights, taps.weights, prim::operator*);
  }

  // All channels share the positions, so the gradient sorts them once.
  Tensor pixels = mergeAxes(swapAxes(mergeAxes(x, 2, x.rank()), 1, 2), 0, 2);
  Tensor values = select(unsqueeze(isInside, 2), swapAxes(gather(pixels, positions, 0), 2, 3), 0);
  return squeeze(weights ? sum(values * unsqueeze(weights, 2), {0}) : values, {0});
}

Tensor sampleGrid(Tensor input, Tensor grid, int64_t mode, int64_t padding, bool alignCorners) {
  int64_t axes = input.rank() - 2;
  require(axes == 2 || axes == 3, "the input must have rank 4 or 5, but has rank ", input.rank());
  requireRank("the grid", grid, input.rank());
  ShapeRef points = grid.sizes().slice(1, axes);
  Expr batch = input.size(0), channels = input.size(1);
  requireSizes("the grid", grid, join({batch, points, Expr(axes)}));
  require(mode >= 0 && mode <= (axes == 2 ? 2 : 1), "there is no interpolation mode ", mode,
          " for ", axes, " spatial dimensions");
  require(padding >= 0 && padding <= 2, "there is no padding mode ", padding);

  Tensor x = widenFloat(input);
  Tensor coordinates = mergeAxes(convert(widenFloat(grid), x.dtype()), 1, axes + 1);
  auto outside = static_cast<Outside>(padding);
  Tensors places;
  for (int64_t i = 0; i < axes; ++i)
    places.push_back(rulerAlong(x, i + 2, outside, alignCorners)
                         .toPixels(squeeze(slice(coordinates, 2, axes - 1 - i, 1), {2})));
  Tensor values = sampleAt(x, places, static_cast<Filter>(mode), outside, alignCorners);
  return convert(reshape(values, join({{batch, channels}, points})), input.dtype());
}

std::pair<Tensor, Tensor> sampleGridBackward(Tensor gradient, Tensor input, Tensor grid,
                                             int64_t mode, int64_t padding, bool alignCorners,
                                             const Ints &wanted) {
  require(wanted.size() == 2, "output_mask must have 2 elements");
  auto ofInput = [&](Tensor x) { return sampleGrid(x, grid, mode, padding, alignCorners); };
  auto ofGrid = [&](Tensor g) { return sampleGrid(widen(input), g, mode, padding, alignCorners); };
  // PyTorch returns the grid's gradient even unasked.
  return {wanted[0] ? pullBack(ofInput, input.sizes(), gradient) : Tensor(),
          pullBack(ofGrid, grid, gradient)};
}

Tensor affineGrid(Tensor theta, const Shape &sizes, bool alignCorners) {
  int64_t axes = std::ssize(sizes) - 2;
  require(axes == 2 || axes == 3, "size must have 4 or 5 numbers");
  requireSizes("theta", theta, {sizes[0], axes, axes + 1});
  prim::Builder &b = theta.builder();
  Tensor matrix = widenFloat(theta);
  DType dtype = matrix.dtype();
  auto column = [&](int64_t index) {
    return reshape(slice(matrix, 2, index, 1), join({sizes[0], Shape(axes, 1), Expr(axes)}));
  };
  Tensor grid = column(axes);
  for (int64_t i = 0; i < axes; ++i) {
    const Expr &size = sizes[i + 2];
    Tensor steps = convert(b.iota({size}, 0) * 2 - b.size(size - 1, DType::I64), dtype);
    Tensor coordinate = steps / b.size(alignCorners ? max(size - 1, 1) : size, dtype);
    grid = fma(alongAxis(coordinate, i + 1, axes + 2), column(axes - 1 - i), grid);
  }
  return convert(grid, theta.dtype());
}

} // namespace

Tensor sampleLinearly(Tensor images, const Tensors &places) {
  return sampleAt(images, places, Filter::Linear, Outside::Zeros, /*alignCorners=*/true);
}

void addGridSampling(OpTable &ops) {
  std::string parameters =
      "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners";
  addEach(ops, {"grid_sampler", "grid_sampler_2d", "grid_sampler_3d"},
          "(" + parameters + ") -> Tensor", sampleGrid);
  addEach(ops, {"grid_sampler_2d_backward", "grid_sampler_3d_backward"},
          "(Tensor grad_output, " + parameters + ", bool[2] output_mask) -> (Tensor, Tensor)",
          sampleGridBackward);
  ops.add("aten::affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners) -> Tensor",
          affineGrid);
}

} // namespace tcc::ops
