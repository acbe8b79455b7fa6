// torchvision's roi_align: each box is divided into bins, and each bin averages a grid of points
// that are interpolated between the pixels.
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"
#include "Repeat.h"
#include "prim/CustomVjp.h"
#include "tcc/Ops/Ensure.h"

namespace tcc::ops {
namespace {

/// The two pixels that each point reads along one axis, as [2 * points, boxes, bins].
struct Taps {
  Tensor pixels, weights;
  /// The image's size.
  Tensor limit;
};

/// How the boxes are divided along one axis. The tensors broadcast to [boxes, bins].
struct Bins {
  /// `numbers` counts the points of a bin along a leading axis.
  Taps tapsOf(Tensor numbers) const {
    Tensor pixels = convert(limit, numbers.dtype());
    Tensor place = starts + (numbers + 0.5) * length / points;
    Tensor counts = (numbers < points) & (place >= -1) & (place <= pixels);
    place = select(counts, minimum(maximum(place, 0), pixels - 1), 0);
    Tensor before = floor(place), fraction = place - before;
    Tensor isAfter = place.builder().iota({2, 1, 1, 1}, 0) > 0;
    Tensor read = select(isAfter, minimum(before + 1, pixels - 1), before);
    return {mergeAxes(convert(read, DType::I64), 0, 2),
            mergeAxes(select(counts, select(isAfter, fraction, 1 - fraction), 0), 0, 2), limit};
  }

  /// Where a bin has a point for each pixel of its length, no two are as close as half a pixel. So
  /// however large a box is, all its points within the image are among this many from
  /// `firstInside`.
  Tensor mostInside() const {
    Tensor own = select(points > 0, minimum(points, convert(limit * 2 + 6, points.dtype())), 0);
    return reshape(reduce(prim::Reduction::Max, pad(convert(own, DType::I64), 0, 0, 1), {0}), {});
  }
  Tensor firstInside() const {
    return unsqueeze(maximum(floor((-1 - starts) * points / length) - 1, 0), 0);
  }

  Tensor starts, length, points;
  /// The image's size.
  Tensor limit;
};

struct Division {
  Bins along(Tensor rois, int64_t column, const Expr &bins, const Expr &pixels) const {
    prim::Builder &b = rois.builder();
    auto edge = [&](int64_t index) {
      return slice(rois, 1, index, 1) * scale - (isAligned ? 0.5 : 0);
    };
    Tensor start = edge(column), extent = edge(column + 2) - start;
    Tensor length = (isAligned ? extent : maximum(extent, 1)) / b.size(bins, rois.dtype());
    return {start + convert(b.iota({1, bins}, 1), rois.dtype()) * length, length,
            ratio > 0 ? fullLike(length, ratio) : ceil(length), b.size(pixels, DType::I64)};
  }

  double scale;
  int64_t ratio;
  bool isAligned;
};

/// A weighted sum of rows of [images * height * width, channels], for each bin of each box.
struct Stencil {
  Stencil(Tensor image, const Taps &rows, const Taps &columns) {
    auto ofRows = [](Tensor x) { return unsqueeze(unsqueeze(x, 3), 1); };
    auto ofColumns = [](Tensor x) { return unsqueeze(x, 2); };
    Tensor row = image * rows.limit + rows.pixels;
    positions = mergeAxes(ofRows(row) * columns.limit + ofColumns(columns.pixels), 0, 2);
    weights = unsqueeze(mergeAxes(ofRows(rows.weights) * ofColumns(columns.weights), 0, 2), 4);
  }

  /// [boxes, rows of bins, columns of bins, channels]
  Tensor read(Tensor pixels) const {
    return squeeze(sum(weigh(gather(pixels, positions, 0)), {0}), {0});
  }
  /// The transpose of `read`, added to `pixels`.
  Tensor spread(Tensor values, Tensor pixels) const {
    return scatterAdd(pixels, positions, weigh(values), 0);
  }
  /// A point that does not count reads some pixel all the same, which may be NaN.
  Tensor weigh(Tensor values) const { return select(weights > 0, values * weights, 0); }

  Tensor positions, weights;
};

/// The number of points depends on the boxes, so a loop takes one point of every bin at a time.
Tensor sumAdaptively(Tensor pixels, Tensor image, const Bins &rows, const Bins &columns) {
  Tensor across = columns.mostInside(), count = rows.mostInside() * across;
  Tensor firstRow = rows.firstInside(), firstColumn = columns.firstInside();
  auto accumulate = [&](ShapeRef shape, llvm::function_ref<Tensor(const Stencil &, Tensor)> add) {
    DType dtype = pixels.dtype();
    return repeat(count, {pixels.builder().constant(0, dtype, shape)},
                  [&](Tensor point, const Tensors &total) {
                    Taps ofRow = rows.tapsOf(firstRow + convert(point / across, dtype));
                    Taps ofColumn =
                        columns.tapsOf(firstColumn + convert(rem(point, across), dtype));
                    return Tensors{add(Stencil(image, ofRow, ofColumn), total[0])};
                  });
  };
  auto forward = [&] {
    return accumulate(
        Shape{image.size(0), rows.starts.size(1), columns.starts.size(1), pixels.size(1)},
        [&](const Stencil &stencil, Tensor total) { return total + stencil.read(pixels); });
  };
  auto backward = [&](const Tensors &, const Tensors &incoming) {
    Tensors gradient = accumulate(pixels.sizes(), [&](const Stencil &stencil, Tensor total) {
      return stencil.spread(incoming[0], total);
    });
    return Tensors{withoutDerivative(
        gradient[0], "roi_align has a second derivative only with a positive sampling_ratio")};
  };
  return customVjp(pixels, forward, backward).front();
}

Tensor roiAlign(Tensor input, Tensor rois, double scale, const Expr &height, const Expr &width,
                int64_t ratio, bool isAligned) {
  prim::Builder &b = input.builder();
  requireRank("the input", input, 4);
  require(rois.rank() == 2 && ensureEqual(b, rois.size(1), 5),
          "each box must be a row of 5 numbers: its image and its corners");
  require(ensureLess(b, 0, input.size(2)) && ensureLess(b, 0, input.size(3)),
          "the input has no pixels");
  Tensor x = widenFloat(input), boxes = convert(widenFloat(detach(rois)), x.dtype());
  Tensor pixels = mergeAxes(transpose(x, {0, 2, 3, 1}), 0, 3);
  if (ratio <= 0) {
    boxes = padToBounds(boxes);
    pixels = padToBounds(pixels);
  }
  Tensor image = checkIndex(convert(slice(boxes, 1, 0, 1), DType::I64), x.size(0),
                            /*wrapNegative=*/false);
  Division division{scale, ratio, isAligned};
  Bins rows = division.along(boxes, 2, height, x.size(2));
  Bins columns = division.along(boxes, 1, width, x.size(3));

  Tensor sums;
  if (ratio > 0) {
    Tensor numbers = convert(b.iota({ratio, 1, 1}, 0), x.dtype());
    sums = Stencil(image, rows.tapsOf(numbers), columns.tapsOf(numbers)).read(pixels);
  } else {
    sums = sumAdaptively(pixels, image, rows, columns);
  }
  Tensor means = sums / alongAxis(maximum(rows.points * columns.points, 1), 0, 4);
  return convert(cutTo(transpose(means, {0, 3, 1, 2}), {rois.size(0), x.size(1), height, width}),
                 input.dtype());
}

} // namespace

void addRoiAlign(OpTable &ops) {
  ops.add("torchvision::roi_align(Tensor input, Tensor rois, float spatial_scale, "
          "SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor",
          roiAlign);
}

} // namespace tcc::ops
