// Reads each weight once, as it lies in memory, and widens it in registers. A run of units takes
// one product after another, and then runs the epilogue. It works on a row from each quarter of the
// run at once: on a Xeon, four streams get a quarter more bandwidth than one.
//
// Integer weights take half the instructions if the left operand is in integers too. So a 16-bit
// one becomes fixed-point numbers, with a power of two for each group. That errs by at most 2^-15
// of the group's largest element, and not at all for the larger ones.
#include "Kernels.h"
#include "Math.h"
#include "Point.h"
#include "kernel/Decoding.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace tcc::cpu {
namespace {

/// A step takes one group of a quantized weight, as two vectors, on every instruction set.
constexpr int64_t stepLength = QuantizedMatrix::groupSize, lanes = stepLength / 2;
constexpr int64_t rowsAtOnce = 4, unitsPerTask = 16, mostTasks = 32;
constexpr int64_t mostUnits = unitsPerTask * mostTasks;

using Halves = std::array<Lanes, 2>;

/// The i32 sums of neighbouring products of i16, for which processors have one instruction.
Lanes sumPairsOfProducts(Lanes x, Lanes y) {
  ImplicitLocOpBuilder &b = x.builder();
  Lanes products = x.to<arith::ExtSIOp>(b.getI32Type()) * y.to<arith::ExtSIOp>(b.getI32Type());
  auto everyOther = [&](int64_t first) -> Lanes {
    auto places = llvm::map_to_vector(llvm::seq(x.count() / 2),
                                      [&](int64_t pair) { return 2 * pair + first; });
    return {b, vector::ShuffleOp::create(b, products, products, places)};
  };
  Lanes even = everyOther(0);
  return even + everyOther(1);
}

class MatvecEmitter {
public:
  MatvecEmitter(Worker &worker, kernel::MatvecOp op)
      : worker(worker), b(worker.b), op(op), sizes(op), steps(sizes.depth / stepLength),
        inIntegers(sizes.bits <= 8 && !emit::elementOf(op.getLhs()).isF32()),
        factors(worker.scratch(inIntegers ? Type(b.getI16Type()) : b.getF32Type(),
                               sizes.rows * sizes.depth)),
        powers(worker.scratch(b.getF32Type(), sizes.rows * steps)),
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
                        worker.forEach(sizes.rows * steps,
                                       [&](const Expr &step) { prepare(step); });
                        multiplyAll();
                        finish();
                      });
  }

private:
  using Product = kernel::MatvecSizes::Product;

  static Expr halfOf(const Expr &step, int64_t half) {
    return step * stepLength + half * lanes + Worker::lane(lanes);
  }
  Halves loadStep(Array array, const Expr &step) {
    return {worker.load(array, halfOf(step, 0), lanes), worker.load(array, halfOf(step, 1), lanes)};
  }

  /// Writes the factors for one step of the left operand.
  void prepare(const Expr &step) {
    Array lhs = worker.arrayOf(op.getLhs());
    Halves x = loadStep(lhs, step);
    for (Lanes &half : x)
      half = widen(worker.isa, half, lhs.element);
    if (inIntegers) {
      constexpr double exponentField = 0x7f800000, leastExponent = 27 << 23, rounder = 0x1.8p23;
      auto largerBits = [](Lanes p, Lanes q) { return p.apply<arith::MaxSIOp>(q); };
      Lanes first = x[0].bits() & exponentField;
      Lanes largest = foldLanes(largerBits(first, x[1].bits() & exponentField), largerBits);
      // After an infinity or a NaN it is infinite, so that no sum is finite.
      Lanes power = largerBits(largest, largest.like(leastExponent)).asFloat() * 0x1p-14;
      worker.store(power, powers, step);
      Lanes inverse = power.like(1) / power;
      for (Lanes &half : x)
        half = (half * inverse + rounder).bits().to<arith::TruncIOp>(b.getI16Type());
    }
    for (int64_t half : {0, 1})
      worker.store(x.at(half), factors, halfOf(step, half), lanes);
  }

  /// In the type of the factors.
  Halves loadWeights(Array row, const Expr &step) {
    Type integer = inIntegers ? b.getI16Type() : b.getI32Type();
    Halves weights = sizes.bits == 4 ? splitBytes(row, step, integer) : loadStep(row, step);
    for (Lanes &half : weights) {
      if (sizes.bits == 8)
        half = half.to<arith::ExtSIOp>(integer);
      if (!inIntegers)
        half = sizes.bits > 8 ? widen(worker.isa, half, row.element)
                              : half.to<arith::SIToFPOp>(b.getF32Type());
    }
    return weights;
  }

  /// Both halves are 16 times too large, which saves a shift.
  Halves splitBytes(Array row, const Expr &step, Type integer) {
    Lanes pairs =
        worker.load(row, step * lanes + Worker::lane(lanes), lanes).to<arith::ExtSIOp>(integer);
    auto above = static_cast<int>(integer.getIntOrFloatBitWidth()) - 4;
    return {(pairs << above).apply<arith::ShRSIOp>(above - 4), pairs & -16};
  }

  void findScales(const Product &product, const Expr &weightRow, const Expr &row, int64_t slot) {
    Array stored = worker.offset({worker.arrayOf(product.weight).pointer, b.getBF16Type()},
                                 product.matrix.scalesOffset() / QuantizedMatrix::scaleBytes +
                                     weightRow * steps);
    worker.forEachVector(0, steps, steps, 8, [&](const Expr &groups, int64_t count) {
      Lanes scale = widen(worker.isa, worker.load(stored, groups, count), stored.element);
      if (inIntegers)
        scale = scale * worker.load(powers, row * steps + groups, count);
      worker.store(scale, scales, slot * steps + groups, count);
    });
  }

  /// The processor's own prefetcher stops at each page.
  void prefetch(Array row, const Expr &firstStep, int64_t count) {
    constexpr int64_t lineBytes = 64, ahead = 1024;
    int64_t bytesPerStep = stepLength * sizes.bits / 8;
    for (int64_t line = 0; line < count * bytesPerStep; line += lineBytes)
      worker.prefetch({row.pointer, b.getI8Type()}, ahead + firstStep * bytesPerStep + line);
  }

  Lanes sumOfProducts(const Halves &weights, const Halves &x) {
    Lanes first = inIntegers ? sumPairsOfProducts(weights[0], x[0]) : weights[0] * x[0];
    return inIntegers
               ? (first + sumPairsOfProducts(weights[1], x[1])).to<arith::SIToFPOp>(b.getF32Type())
               : multiplyAdd(worker.isa, weights[1], x[1], first);
  }

  Values addStep(ArrayRef<Array> rows, const Expr &row, const Expr &step, Values totals) {
    Halves x = loadStep(factors, row * steps + step);
    for (int64_t slot : llvm::seq(rowsAtOnce)) {
      Halves weights = loadWeights(rows[slot], step);
      Lanes total(b, totals[slot]);
      if (sizes.hasScales || inIntegers) {
        Lanes scale = sizes.hasScales ? worker.load(scales, slot * steps + step)
                                      : worker.load(powers, row * steps + step);
        total = multiplyAdd(worker.isa, sumOfProducts(weights, x), scale, total);
      } else {
        for (int64_t half : {0, 1})
          total = multiplyAdd(worker.isa, weights.at(half), x.at(half), total);
      }
      totals[slot] = total;
    }
    return totals;
  }

  Expr placeOfSum(const Expr &product, const Expr &row, const Expr &unit) const {
    return (product * sizes.rows + row) * mostUnits + unit - begin;
  }

  /// Past the last unit it repeats that one.
  void multiply(const Product &product, const Expr &part, const Expr &number, const Expr &turn) {
    Array whole = worker.arrayOf(product.weight);
    Shape units, weightRows;
    SmallVector<Array> weights;
    for (int64_t slot : llvm::seq(rowsAtOnce)) {
      const Expr &unit = units.emplace_back(begin + slot * turns + turn);
      weightRows.push_back(part * sizes.units +
                           (sizes.units % rowsAtOnce == 0 ? unit : min(unit, end - 1)));
      weights.push_back(worker.offset(
          whole, weightRows.back() * (sizes.rowBytes() / emit::storedBytes(whole.element))));
    }
    worker.forEach(sizes.rows, [&](const Expr &row) {
      for (int64_t slot : llvm::seq(sizes.hasScales ? rowsAtOnce : 0))
        findScales(product, weightRows[slot], row, slot);
      Values zeros(rowsAtOnce, worker.zeros(sums.element, inIntegers ? lanes / 2 : lanes));
      // Steps of less than a cache line share their prefetch.
      int64_t atOnce = sizes.bits <= 8 && steps % 2 == 0 ? 2 : 1;
      Values totals = worker.forEach(0, steps / atOnce, zeros, [&](const Expr &part, Values next) {
        for (Array weight : weights)
          prefetch(weight, part * atOnce, atOnce);
        for (int64_t step : llvm::seq(atOnce))
          next = addStep(weights, row, part * atOnce + step, std::move(next));
        return next;
      });
      for (auto [total, unit] : llvm::zip_equal(totals, units))
        worker.store(sumOfLanes({b, total}) * (sizes.bits == 4 ? 1.0 / 16 : 1), sums,
                     placeOfSum(number, row, unit));
    });
  }

  void multiplyAll() {
    for (int64_t number = 0; number < std::ssize(sizes.products);) {
      const Product &product = sizes.products[number];
      int64_t parts = product.matrix.rows / sizes.units;
      worker.forEach(parts, [&](const Expr &part) {
        worker.forEach(turns,
                       [&](const Expr &turn) { multiply(product, part, number + part, turn); });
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
  bool inIntegers;
  /// The left operand, and the power of two of each of its groups.
  Array factors, powers;
  /// Of the rows at hand, and as [product, row, unit of the run].
  Array scales, sums;
  /// The units of the run at hand, and how many each quarter has.
  Expr begin, end, turns;
};

} // namespace

void emitMatvec(Worker &worker, kernel::MatvecOp op) { MatvecEmitter(worker, op).emit(); }

} // namespace tcc::cpu
