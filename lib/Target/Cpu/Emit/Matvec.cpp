// Reads each weight once, as it lies in memory, and widens it in registers. A run of units takes one
// product after another, and then runs the epilogue. It works on a row from each quarter of the run
// at once: on a Xeon, four streams get a quarter more bandwidth than one.
#include "Kernels.h"
#include "Math.h"
#include "Point.h"
#include "kernel/Decoding.h"

using namespace mlir;

namespace tcc::cpu {
namespace {

/// A step takes one group of a quantized weight, as two vectors, on every instruction set.
constexpr int64_t stepLength = QuantizedMatrix::groupSize, lanes = stepLength / 2;
constexpr int64_t rowsAtOnce = 4, unitsPerTask = 16, mostTasks = 32;
constexpr int64_t mostUnits = unitsPerTask * mostTasks;

class MatvecEmitter {
public:
  MatvecEmitter(Worker &worker, kernel::MatvecOp op)
      : worker(worker), b(worker.b), op(op), sizes(op), steps(sizes.depth / stepLength),
        factors(worker.scratch(b.getF32Type(), sizes.rows * sizes.depth)),
        scales(worker.scratch(b.getF32Type(), rowsAtOnce * steps)),
        sums(worker.scratch(b.getF32Type(), std::ssize(sizes.products) * sizes.rows * mostUnits)) {}

  void emit() {
    int64_t cycles = unitsPerTask * std::ssize(sizes.products) *
                     std::max(sizes.rowBytes() / 4, sizes.rows * sizes.depth / 8);
    worker.forEachRun(1, llvm::divideCeilSigned(sizes.units, unitsPerTask), mostTasks, cycles,
                      [&](const Expr &, const Expr &first, const Expr &count) {
                        begin = first * unitsPerTask;
                        end = min((first + count) * unitsPerTask, sizes.units);
                        turns = worker.name(ceilDiv(end - begin, rowsAtOnce), mostUnits);
                        widenLhs();
                        multiplyAll();
                        finish();
                      });
  }

private:
  using Product = kernel::MatvecSizes::Product;

  void widenLhs() {
    Array lhs = worker.arrayOf(op.getLhs());
    worker.forEach(sizes.rows * steps, [&](const Expr &step) {
      for (int64_t half : {0, 1}) {
        Expr index = step * stepLength + half * lanes + Worker::lane(lanes);
        Lanes x = widen(worker.isa, worker.load(lhs, index, lanes), lhs.element);
        // See loadStep.
        if (sizes.bits == 4 && half == 0)
          x = x * 0x1p-24;
        worker.store(x, factors, index, lanes);
      }
    });
  }

  /// With 4 bits, the first vector is 2^28 times too large and the second 2^4, which saves shifts.
  std::array<Lanes, 2> loadStep(Array row, const Expr &step) {
    auto vector = [&](const Expr &first) {
      Lanes x = worker.load(row, first + Worker::lane(lanes), lanes);
      return sizes.bits <= 8 ? x.to<arith::ExtSIOp>(b.getI32Type())
                             : widen(worker.isa, x, row.element);
    };
    auto toFloat = [&](Lanes x) { return x.isFloat() ? x : x.to<arith::SIToFPOp>(b.getF32Type()); };
    if (sizes.bits != 4)
      return {toFloat(vector(step * stepLength)), toFloat(vector(step * stepLength + lanes))};
    Lanes pairs = vector(step * lanes);
    return {toFloat(pairs << 28), toFloat(pairs & -16)};
  }

  void widenScales(const Product &product, const Expr &row, int64_t slot) {
    Array stored = worker.offset({worker.arrayOf(product.weight).pointer, b.getBF16Type()},
                                 product.matrix.scalesOffset() / QuantizedMatrix::scaleBytes +
                                     row * steps);
    worker.forEachVector(0, steps, steps, 8, [&](const Expr &groups, int64_t count) {
      worker.store(widen(worker.isa, worker.load(stored, groups, count), stored.element), scales,
                   slot * steps + groups, count);
    });
  }

  /// The processor's own prefetcher stops at each page.
  void prefetch(Array row, const Expr &step) {
    constexpr int64_t lineBytes = 64;
    int64_t ahead = kernel::knob("K_AHEAD", 1024), bytesPerStep = stepLength * sizes.bits / 8;
    for (int64_t line = 0; line < bytesPerStep; line += lineBytes)
      worker.prefetch({row.pointer, b.getI8Type()}, ahead + step * bytesPerStep + line);
  }

  Values addStep(ArrayRef<Array> weights, const Expr &row, const Expr &step, Values totals) {
    auto factor = [&](int64_t half) {
      return worker.load(
          factors, row * sizes.depth + step * stepLength + half * lanes + Worker::lane(lanes), lanes);
    };
    for (int64_t slot : llvm::seq(rowsAtOnce)) {
      prefetch(weights[slot], step);
      auto [low, high] = loadStep(weights[slot], step);
      Lanes total(b, totals[slot]);
      Lanes first =
          sizes.hasScales ? low * factor(0) : multiplyAdd(worker.isa, low, factor(0), total);
      Lanes both = multiplyAdd(worker.isa, high, factor(1), first);
      totals[slot] =
          sizes.hasScales
              ? multiplyAdd(worker.isa, both, worker.load(scales, slot * steps + step), total)
              : both;
    }
    return totals;
  }

  Expr placeOfSum(const Expr &product, const Expr &row, const Expr &unit) const {
    return (product * sizes.rows + row) * mostUnits + unit - begin;
  }

  /// Past the last unit it repeats that one.
  void multiply(const Product &product, const Expr &part, const Expr &number, const Expr &turn) {
    auto unitOf = [&](int64_t slot) { return begin + slot * turns + turn; };
    Array whole = worker.arrayOf(product.weight);
    SmallVector<Array> weights;
    for (int64_t slot : llvm::seq(rowsAtOnce)) {
      Expr row = part * sizes.units +
                 (sizes.units % rowsAtOnce == 0 ? unitOf(slot) : min(unitOf(slot), end - 1));
      weights.push_back(
          worker.offset(whole, row * (sizes.rowBytes() / emit::storedBytes(whole.element))));
      if (sizes.hasScales)
        widenScales(product, row, slot);
    }
    worker.forEach(sizes.rows, [&](const Expr &row) {
      Values totals = worker.forEach(0, steps, Values(rowsAtOnce, worker.zeros(sums.element, lanes)),
                                     [&](const Expr &step, Values before) {
                                       return addStep(weights, row, step, std::move(before));
                                     });
      for (int64_t slot : llvm::seq(rowsAtOnce)) {
        Lanes sum = sumOfLanes({b, totals[slot]});
        worker.store(sizes.bits == 4 ? sum * 0x1p-4 : sum, sums,
                     placeOfSum(number, row, unitOf(slot)));
      }
    });
  }

  void multiplyAll() {
    for (int64_t number = 0; number < std::ssize(sizes.products);) {
      const Product &product = sizes.products[number];
      int64_t parts = product.matrix.rows / sizes.units;
      worker.forEach(parts, [&](const Expr &part) {
        worker.forEach(turns, [&](const Expr &turn) {
          multiply(product, part, number + part, turn);
        });
      });
      number += parts;
    }
  }

  void finish() {
    Block &epilogue = *cast<kernel::FuncOp>(op->getParentOp()).getEpilogue().getBody();
    worker.forEach(sizes.rows, [&](const Expr &row) {
      worker.forEachVector(
          begin, end, sizes.units, worker.lanesFor(sums.element),
          [&](const Expr &units, int64_t count) {
            Point point(worker, count);
            point.bind("i", row * sizes.units + units);
            for (auto product : epilogue.getOps<kernel::ProductOp>())
              point.set(product,
                        worker.load(sums, placeOfSum(product.getNumber(), row, units), count));
            point.emitAll(epilogue);
          });
    });
  }

  Worker &worker;
  ImplicitLocOpBuilder &b;
  kernel::MatvecOp op;
  kernel::MatvecSizes sizes;
  int64_t steps;
  /// In f32: the left operand, the scales of the rows at hand, and [product, row, unit of the run].
  Array factors, scales, sums;
  /// The units of the run at hand, and how many each quarter has.
  Expr begin, end, turns;
};

} // namespace

void emitMatvec(Worker &worker, kernel::MatvecOp op) { MatvecEmitter(worker, op).emit(); }

} // namespace tcc::cpu
