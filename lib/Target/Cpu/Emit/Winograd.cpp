// F(2 x 2, 3 x 3), from Lavin and Gray, "Fast algorithms for convolutional neural networks" (2016).
// Each square of four outputs takes 16 products for each pair of channels, in place of 36. The
// input's patch and the weight's window both become 16 factors, and each factor is one matmul over
// channels.
#include "Kernels.h"
#include "Math.h"
#include "Panels.h"

using namespace mlir;

namespace tcc::cpu {
namespace {

constexpr int64_t factors = Blocking::winogradFactors;

using Line = SmallVector<Lanes, 4>;

/// Applies `transform` to each row of a square, and then to each column.
Line alongBoth(const Line &square, size_t side, function_ref<Line(const Line &)> transform) {
  SmallVector<Line, 4> rows;
  for (size_t first = 0; first < square.size(); first += side)
    rows.push_back(transform(Line(ArrayRef(square).slice(first, side))));
  size_t newSide = rows.front().size();
  Line result(newSide * newSide, square.front());
  for (size_t column : llvm::seq(newSide)) {
    Line down =
        transform(llvm::map_to_vector<4>(rows, [&](const Line &row) { return row[column]; }));
    for (size_t row : llvm::seq(newSide))
      result[row * newSide + column] = down[row];
  }
  return result;
}

Line ofWindow(const Line &w) {
  Lanes ends = w[0] + w[2];
  return {w[0], (ends + w[1]) * 0.5, (ends - w[1]) * 0.5, w[2]};
}
Line ofPatch(const Line &x) { return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]}; }
Line ofProducts(const Line &p) { return {p[0] + p[1] + p[2], p[1] - p[2] - p[3]}; }

class WinogradEmitter {
public:
  WinogradEmitter(Worker &worker, kernel::WinogradOp op)
      : worker(worker), op(op), input(op.getInputSizes()), output(op.getOutputSizes()),
        channels(input[3].hint()), grid{output[0], ceilDiv(output[1], 2), ceilDiv(output[2], 2)},
        squares(product(grid)), blockSquares(chooseBlock()),
        tile(worker, worker.b.getF32Type(), min(squares, blockSquares), output[3]),
        paddedSquares(llvm::divideCeilSigned(blockSquares, tile.rows) * tile.rows),
        // The extra line keeps the factors out of each other's sets of the cache.
        patchStride(paddedSquares * channels + 16),
        productStride(paddedSquares * tile.width() + 16),
        patches(worker.scratch(tile.type, factors * patchStride)),
        products(worker.scratch(tile.type, factors * productStride)),
        results(worker.scratch(tile.type, 4 * tile.width())) {}

  void emit() {
    Expr tasks = ceilDiv(output[3], Blocking::columnsPerTask),
         allPanels = ceilDiv(output[3], tile.width());
    worker.forEachRun(
        ceilDiv(squares, blockSquares), tasks, tasks.hint(), 2 * factors * blockSquares * channels,
        [&](const Expr &block, const Expr &first, const Expr &count) {
          firstSquare = block * blockSquares;
          numSquares = worker.name(min(squares - firstSquare, blockSquares), blockSquares + 1);
          worker.forEach(numSquares, [&](const Expr &square) { transformPatch(square); });
          int64_t panelsOfTask = Blocking::columnsPerTask / tile.width();
          worker.forEach(
              min(count * panelsOfTask, allPanels - first * panelsOfTask), [&](const Expr &own) {
                Expr panel = worker.name(first * panelsOfTask + own, allPanels);
                multiply(panel);
                worker.forEach(numSquares, [&](const Expr &square) { finish(square, panel); });
              });
        });
  }

private:
  /// The patches should stay in the second cache, but each block reads all the weights.
  int64_t chooseBlock() const {
    constexpr int64_t elements = 64 << 10, unit = 24, mostForOne = 72;
    if (squares.range().max <= mostForOne)
      return std::max<int64_t>(squares.range().max, 1);
    return std::clamp<int64_t>(elements / (factors * channels) / unit, 1, 2) * unit;
  }

  /// The image, and the row and column of the square's first output.
  Index cornerOf(const Expr &square) {
    Index at = delinearize(worker.name(firstSquare + square, squares), grid);
    return {worker.name(at[0], grid[0]), 2 * worker.name(at[1], grid[1]),
            2 * worker.name(at[2], grid[2])};
  }

  void transformPatch(const Expr &square) {
    Index corner = cornerOf(square);
    SmallVector<Array, factors> pixels;
    for (int64_t number : llvm::seq(factors)) {
      auto coordinate = [&](int axis, int64_t step) {
        return corner[axis] + step - floorDiv(output[axis] - input[axis] + 2, 2);
      };
      Expr y = coordinate(1, number / 4), x = coordinate(2, number % 4);
      pixels.push_back(worker.offset(worker.arrayOf(op.getInput()),
                                     linearize({corner[0], y, x, 0}, input),
                                     worker.holds({y, input[1] - 1 - y, x, input[2] - 1 - x})));
    }
    worker.forEachVector(
        0, channels, channels, tile.lanes, [&](const Expr &channel, int64_t lanes) {
          Line patch = llvm::map_to_vector<4>(pixels, [&](Array pixel) {
            return widen(worker.isa, worker.load(pixel, channel, lanes), pixel.element);
          });
          for (auto [factor, value] : llvm::enumerate(alongBoth(patch, 4, ofPatch)))
            worker.store(value, patches,
                         static_cast<int64_t>(factor) * patchStride + square * channels + channel,
                         lanes);
        });
  }

  /// The rows past the last square hold anything, and their products are never read.
  void multiply(const Expr &panel) {
    int64_t ofFactor = channels * tile.width();
    Expr strips = ceilDiv(numSquares, tile.rows);
    worker.forEach(factors, [&](const Expr &factor) {
      Array weights =
          worker.offset(worker.arrayOf(op.getWeights()), (panel * factors + factor) * ofFactor);
      worker.forEach(strips, [&](const Expr &strip) {
        Array rows = worker.offset(patches, factor * patchStride + strip * (tile.rows * channels));
        Values sums = tile.multiply(
            tile.zeros(), channels,
            [&](int64_t row, const Expr &channel) {
              return worker.load(rows, row * channels + channel);
            },
            weights, tile.width(),
            tile.shareOf(worker.offset(weights, ofFactor), channels, strip,
                         paddedSquares / tile.rows));
        tile.store(sums, worker.offset(products, factor * productStride + strip * tile.size()),
                   tile.width());
      });
    });
  }

  void finish(const Expr &square, const Expr &panel) {
    worker.forEach(tile.vectors, [&](const Expr &vector) {
      Expr columns = vector * tile.lanes + Worker::lane(tile.lanes);
      Line sums = llvm::map_to_vector<4>(llvm::seq(factors), [&](int64_t factor) {
        return worker.load(products, factor * productStride + square * tile.width() + columns,
                           tile.lanes);
      });
      for (auto [pixel, value] : llvm::enumerate(alongBoth(sums, 4, ofProducts)))
        worker.store(value, results, static_cast<int64_t>(pixel) * tile.width() + columns,
                     tile.lanes);
    });
    Index corner = cornerOf(square);
    emitEpilogue(worker, op, results, 4, tile.width(), panel * tile.width(), output[3],
                 [&](const Expr &pixel, const Expr &columns) {
                   Expr y = corner[1] + floorDiv(pixel, 2), x = corner[2] + mod(pixel, 2);
                   return Shape{linearize({corner[0], y, x, columns}, output), output[1] - 1 - y,
                                output[2] - 1 - x};
                 });
  }

  Worker &worker;
  kernel::WinogradOp op;
  ShapeRef input, output;
  int64_t channels;
  Shape grid;
  Expr squares;
  int64_t blockSquares;
  Tile tile;
  int64_t paddedSquares, patchStride, productStride;
  /// As [factor, square, channel], [factor, square, column] and [pixel, column].
  Array patches, products, results;
  /// Of the run at hand.
  Expr firstSquare, numSquares;
};

} // namespace

void emitWinograd(Worker &worker, kernel::WinogradOp op) { WinogradEmitter(worker, op).emit(); }

// The output is [panel, factor, term, column].
void emitWinogradPanels(Worker &worker, kernel::PanelsOp op) {
  kernel::ContractionSizes sizes(op.getSizes());
  Array source = worker.arrayOf(op.getInput());
  Tile tile(worker, worker.b.getF32Type(), 1, sizes.columns);
  int64_t vectorsOfTask = Blocking::columnsPerTask / tile.lanes;
  worker.forEachTask(
      ceilDiv(sizes.columns, Blocking::columnsPerTask), 16 * Blocking::columnsPerTask * sizes.terms,
      [&](const Expr &task) {
        worker.forEach(vectorsOfTask / tile.vectors, [&](const Expr &own) {
          Expr panel = task * (vectorsOfTask / tile.vectors) + own;
          worker.forEach(sizes.terms, [&](const Expr &term) {
            worker.forEach(tile.vectors, [&](const Expr &vector) {
              Expr within = vector * tile.lanes + Worker::lane(tile.lanes);
              Place place{.column = panel * tile.width() + within, .term = term};
              Line window = llvm::map_to_vector<4>(llvm::seq<int64_t>(9), [&](int64_t tap) {
                place.tap = tap;
                return widen(worker.isa,
                             worker.load(source, place(op.getMap().front()), tile.lanes,
                                         sizes.columns - 1 - place.column),
                             source.element);
              });
              for (auto [factor, value] : llvm::enumerate(alongBoth(window, 3, ofWindow)))
                worker.store(value, worker.arrayOf(op.getOutput()),
                             ((panel * factors + static_cast<int64_t>(factor)) * sizes.terms +
                              term) * tile.width() +
                                 within,
                             tile.lanes);
            });
          });
        });
      });
}

} // namespace tcc::cpu
