#include "Tile.h"

#include "Math.h"
#include "Point.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace tcc::cpu {

static constexpr int64_t lineBytes = 64, termsOfStep = 4;

/// A smaller tile loads more for each product, but may leave fewer rows idle.
static int64_t chooseRows(const Isa &isa, const Expr &rows) {
  if (rows.range().max <= isa.tileRows)
    return std::max<int64_t>(rows.range().max, 1);
  auto costOf = [&](int64_t each) {
    return llvm::divideCeilSigned(rows.hint(), each) * each * (100 + 3 * (isa.tileRows - each));
  };
  int64_t best = isa.tileRows;
  for (int64_t each = best; rows.isConstant() && 3 * each >= 2 * isa.tileRows; --each)
    best = costOf(each) < costOf(best) ? each : best;
  return best;
}

Tile::Tile(Worker &worker, Type type, const Expr &ofRows, const Expr &ofColumns)
    : type(type), rows(chooseRows(worker.isa, ofRows)),
      vectors(ofColumns.range().max <= worker.lanesFor(type) ? 1 : 2), lanes(worker.lanesFor(type)),
      worker(worker) {}

Tile::Ahead Tile::shareOf(Array panel, int64_t terms, const Expr &strip, int64_t strips) const {
  int64_t elements = llvm::divideCeilSigned(terms * width(), strips);
  return {worker.offset(panel, min(strip, strips - 1) * elements),
          static_cast<double>(elements * emit::storedBytes(panel.element)) /
              static_cast<double>(terms)};
}

Values Tile::zeros() const { return Values(rows * vectors, worker.zeros(type, lanes)); }

Values Tile::multiply(Values sums, const Expr &terms, Left left, Array panel, int64_t stride,
                      ArrayRef<Ahead> ahead) const {
  auto addTerm = [&](const Expr &term, Values before) {
    auto right = llvm::map_to_vector(llvm::seq(vectors), [&](int64_t vector) {
      return widen(worker.isa,
                   worker.load(panel, term * stride + vector * lanes + Worker::lane(lanes), lanes),
                   panel.element);
    });
    for (int64_t row : llvm::seq(rows)) {
      Lanes factor(worker.b, emit::spread(worker.b, left(row, term), lanes));
      for (int64_t vector : llvm::seq(vectors)) {
        Value &sum = before[row * vectors + vector];
        sum = multiplyAdd(worker.isa, factor, right[vector], Lanes(worker.b, sum));
      }
    }
    return before;
  };
  if (!worker.isa.isModern) // Old processors are not worth the compile time.
    return worker.forEach(0, terms, sums, addTerm);
  Expr steps = floorDiv(terms, termsOfStep);
  sums = worker.forEach(0, steps, sums, [&](const Expr &step, Values before) {
    for (auto [from, bytesPerTerm] : ahead) {
      auto bytes = static_cast<int64_t>(std::ceil(bytesPerTerm * termsOfStep));
      for (int64_t first = 0; first < bytes; first += lineBytes)
        worker.prefetch({from.pointer, worker.b.getI8Type()}, step * bytes + first);
    }
    for (int64_t term : llvm::seq(termsOfStep))
      before = addTerm(step * termsOfStep + term, std::move(before));
    return before;
  });
  return worker.forEach(steps * termsOfStep, terms, sums, addTerm);
}

Expr Tile::positionOf(size_t sum, int64_t stride) const {
  auto number = static_cast<int64_t>(sum);
  return number / vectors * stride + number % vectors * lanes + Worker::lane(lanes);
}

Values Tile::plus(Values sums, Array array, int64_t stride) const {
  for (auto [number, sum] : llvm::enumerate(sums))
    sum = worker.load(array, positionOf(number, stride), lanes) + Lanes(worker.b, sum);
  return sums;
}

void Tile::store(const Values &sums, Array array, int64_t stride) const {
  for (auto [number, sum] : llvm::enumerate(sums))
    worker.store(sum, array, positionOf(number, stride), lanes);
}

Value Tile::rowOf(const Values &sums, int64_t row) const {
  if (vectors == 1)
    return sums[row];
  return vector::ShuffleOp::create(worker.b, sums[2 * row], sums[2 * row + 1],
                                   llvm::to_vector(llvm::seq(width())));
}

// Each shuffle stays within the halves of a register, where it is one instruction.
Values transposeFours(ImplicitLocOpBuilder &b, const Values &fours) {
  auto lanes = std::ssize(fours);
  Values x(ArrayRef(fours).take_front(4));
  for (int64_t row = 0; lanes == 8 && row < 4; ++row)
    x[row] =
        vector::ShuffleOp::create(b, fours[row], fours[row + 4], llvm::to_vector(llvm::seq(lanes)));
  auto mix = [&](Value first, Value second, std::array<int64_t, 4> pattern) -> Value {
    return vector::ShuffleOp::create(b, first, second,
                                     llvm::map_to_vector(llvm::seq(lanes), [&](int64_t k) {
                                       int64_t from = pattern.at(k % 4);
                                       return from / 4 * lanes + k / 4 * 4 + from % 4;
                                     }));
  };
  x = {mix(x[0], x[1], {0, 4, 1, 5}), mix(x[0], x[1], {2, 6, 3, 7}), mix(x[2], x[3], {0, 4, 1, 5}),
       mix(x[2], x[3], {2, 6, 3, 7})};
  return {mix(x[0], x[2], {0, 1, 4, 5}), mix(x[0], x[2], {2, 3, 6, 7}),
          mix(x[1], x[3], {0, 1, 4, 5}), mix(x[1], x[3], {2, 3, 6, 7})};
}

static Block &epilogueOf(Operation *builtin) {
  return *cast<kernel::FuncOp>(builtin->getParentOp()).getEpilogue().getBody();
}

bool hasShortEpilogue(Operation *builtin) {
  constexpr size_t mostOperations = 20;
  Block &body = epilogueOf(builtin);
  return llvm::hasNItemsOrLess(body, mostOperations) && llvm::none_of(body, [](Operation &op) {
           return (isa<math::MathDialect>(op.getDialect()) && !isa<math::FmaOp>(op)) ||
                  isa<kernel::RandomOp, kernel::BindOp, prim::ScalarSpecialOp>(op);
         });
}

void emitEpilogue(Worker &worker, Operation *builtin, ShapeRef place, Value sums) {
  worker.when(worker.holds(place.drop_front()), [&] {
    Point point(worker, emit::lanesOf(sums));
    point.bind("i", place.front());
    for (auto product : epilogueOf(builtin).getOps<kernel::ProductOp>())
      point.set(product, sums);
    point.emitAll(epilogueOf(builtin));
  });
}

void emitEpilogue(Worker &worker, Operation *builtin, Array sums, const Expr &rows, int64_t width,
                  const Expr &first, const Expr &columns, ResultMap map) {
  Expr end = mod(columns, width) == 0 ? first + width : min(first + width, columns);
  int64_t widest = worker.isa.isModern ? width : std::min(width, worker.lanesFor(sums.element));
  worker.forEachVector(first, end, columns, widest, [&](const Expr &positions, int64_t lanes) {
    worker.forEach(rows, [&](const Expr &row) {
      emitEpilogue(worker, builtin, map(row, positions),
                   worker.load(sums, row * width + positions - first, lanes));
    });
  });
}

} // namespace tcc::cpu
