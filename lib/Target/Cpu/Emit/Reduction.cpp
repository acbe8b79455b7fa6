// Row and column kernels. Each stage of the body is one pass along `r`, which computes what it
// needs anew. The order of the arithmetic follows from the sizes alone, never from the maps, so
// that fusion changes no bit. Sums have two levels, which keeps long ones accurate.
#include "Emit/Combine.h"
#include "Emit/Stages.h"
#include "Kernels.h"
#include "Math.h"
#include "Point.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using tcc::emit::spread;
using tcc::kernel::Combiner;

namespace tcc::cpu {
namespace {

constexpr int64_t widestVector = 16;

/// AVX2 takes two registers, whose sums then do not wait for each other, and agree with AVX-512's.
int64_t lanesToSum(const Isa &isa) { return isa.isModern ? widestVector : 4; }

/// What happens at every `r` in one stage.
class Pass {
public:
  Pass(Worker &worker, const emit::Stages &stages, int64_t stage) : b(worker.b) {
    for (Operation *op : stages.select(stage, /*varies=*/true))
      if (op->getNumResults() == 0)
        effects.push_back(op);
    for (Operation *op : stages.select(stage + 1, /*varies=*/false))
      if (auto reduction = dyn_cast<kernel::ReduceOp>(op))
        reductions.push_back(reduction);
  }

  bool isEmpty() const { return effects.empty() && reductions.empty(); }

  Values identities(int64_t lanes) const {
    return llvm::map_to_vector<8>(reductions, [&](kernel::ReduceOp op) {
      return spread(b, emit::identityOf(b, op.getCombiner(), op.getType()), lanes);
    });
  }

  /// Emits the effects, and returns the terms.
  Values visit(Point &point, int64_t lanes) const {
    Values terms = llvm::map_to_vector<8>(reductions, [&](kernel::ReduceOp op) {
      return spread(b, point.get(op.getValue()), lanes);
    });
    for (Operation *effect : effects)
      point.emit(effect);
    return terms;
  }

  Values combine(Values totals, const Values &terms) const {
    for (auto [reduction, total, term] : llvm::zip_equal(reductions, totals, terms))
      total = combine(reduction, {b, total}, {b, term});
    return totals;
  }

  /// Fills the terms up with identities.
  Values padded(Values terms, int64_t lanes) const {
    for (auto [term, identity] : llvm::zip_equal(terms, identities(lanes))) {
      int64_t own = emit::lanesOf(term);
      if (own == lanes)
        continue;
      if (own == 1) {
        term = vector::InsertOp::create(b, term, identity, 0);
        continue;
      }
      auto places = llvm::to_vector(llvm::seq(lanes));
      std::fill(places.begin() + own, places.end(), 0);
      term = vector::ShuffleOp::create(b, term, term, places);
      std::iota(places.begin() + own, places.end(), lanes + own);
      term = vector::ShuffleOp::create(b, term, identity, places);
    }
    return terms;
  }

  /// Combines the lanes of each total.
  Values fold(Values totals) const {
    for (auto [reduction, total] : llvm::zip_equal(reductions, totals))
      total = foldLanes({b, total}, [&](Lanes x, Lanes y) { return combine(reduction, x, y); });
    return totals;
  }

  SmallVector<kernel::ReduceOp> reductions;

private:
  Lanes combine(kernel::ReduceOp reduction, Lanes x, Lanes y) const {
    Combiner combiner = reduction.getCombiner();
    if (x.isFloat() && combiner == Combiner::Max)
      return larger(x, y);
    if (x.isFloat() && combiner == Combiner::Min)
      return select(y.isNan(), y, select(y < x, y, x));
    return {b, emit::combine(b, combiner, x, y)};
  }

  ImplicitLocOpBuilder &b;
  SmallVector<Operation *> effects;
};

Values reduceRow(Worker &worker, const Pass &pass, const Point &row, const Expr &length) {
  constexpr int64_t pieceLength = 1024;
  int64_t lanes =
      pass.reductions.empty() ? worker.lanesFor(worker.b.getF32Type()) : lanesToSum(worker.isa);
  if (length.isConstant())
    lanes = std::min(lanes,
                     static_cast<int64_t>(llvm::PowerOf2Ceil(std::max<int64_t>(length.hint(), 1))));
  auto along = [&](const Expr &begin, const Expr &end) {
    return worker.forEachVector(begin, end, length, lanes, pass.identities(lanes),
                                [&](const Expr &positions, int64_t own, const Values &totals) {
                                  Point point(worker, own, &row);
                                  point.bind("r", positions);
                                  return pass.combine(totals,
                                                      pass.padded(pass.visit(point, own), lanes));
                                });
  };
  if (pass.reductions.empty() || length.range().max <= pieceLength)
    return pass.fold(along(0, length));
  return pass.fold(worker.forEach(0, ceilDiv(length, pieceLength), pass.identities(lanes),
                                  [&](const Expr &piece, const Values &totals) {
                                    return pass.combine(
                                        totals, along(piece * pieceLength,
                                                      min((piece + 1) * pieceLength, length)));
                                  }));
}

/// A task has some neighbouring columns. It goes down a few rows in each vector of them, and so
/// reads memory in order, and keeps the totals in its scratch memory.
class ColumnEmitter {
public:
  ColumnEmitter(Worker &worker, kernel::SpaceOp space)
      : worker(worker), space(space), stages(*space.getBody()), length(space.getSizes()[1]),
        columns(space.getSizes()[2]) {
    for (auto reduction : space.getOps<kernel::ReduceOp>())
      totals[reduction] = worker.scratch(reduction.getType(), mostTasks * widestVector);
  }

  void emit() {
    worker.forEachRun(space.getSizes()[0], ceilDiv(columns, widestVector), mostTasks,
                      cyclesOf(space, length * widestVector) + 8,
                      [&](const Expr &line, const Expr &first, const Expr &count) {
                        outer = line;
                        begin = first * widestVector;
                        end = min((first + count) * widestVector, columns);
                        for (int64_t stage : llvm::seq(stages.count()))
                          emitStage(stage);
                      });
  }

private:
  static constexpr int64_t mostTasks = 32, rowsOfPiece = 32;

  /// The point has all that is known of its columns in this stage.
  void forEachVector(int64_t stage,
                     function_ref<void(Point &, const Expr &own, int64_t lanes)> body) {
    worker.forEachVector(
        begin, end, columns, lanesToSum(worker.isa), [&](const Expr &positions, int64_t lanes) {
          Point point(worker, lanes);
          point.bind("o", outer);
          point.bind("c", positions);
          for (int64_t earlier = 0; earlier <= stage; ++earlier) {
            for (Operation *op : stages.select(earlier, /*varies=*/false)) {
              if (isa<kernel::ReduceOp>(op))
                point.set(op->getResult(0), worker.load(totals.at(op), positions - begin, lanes));
              else if (op->getNumResults() > 0)
                point.emit(op);
            }
          }
          body(point, positions - begin, lanes);
        });
  }

  void emitStage(int64_t stage) {
    Pass pass(worker, stages, stage);
    auto keep = [&](const Values &values, const Expr &own, int64_t lanes) {
      for (auto [reduction, value] : llvm::zip_equal(pass.reductions, values))
        worker.store(value, totals.at(reduction), own, lanes);
    };
    forEachVector(stage, [&](Point &point, const Expr &own, int64_t lanes) {
      for (Operation *op : stages.select(stage, /*varies=*/false))
        point.emit(op);
      keep(pass.identities(lanes), own, lanes);
    });
    if (pass.isEmpty())
      return;
    worker.forEach(ceilDiv(length, rowsOfPiece), [&](const Expr &piece) {
      Expr first = piece * rowsOfPiece;
      forEachVector(stage, [&](Point &column, const Expr &own, int64_t lanes) {
        Values ofPiece =
            worker.loop(worker.value(first), worker.value(min(first + rowsOfPiece, length)), 1,
                        length, pass.identities(lanes), [&](const Expr &row, const Values &before) {
                          Point point(worker, lanes, &column);
                          point.bind("r", row);
                          return pass.combine(before, pass.visit(point, lanes));
                        });
        Values earlier = llvm::map_to_vector<8>(pass.reductions, [&](kernel::ReduceOp op) -> Value {
          return worker.load(totals.at(op), own, lanes);
        });
        keep(pass.combine(earlier, ofPiece), own, lanes);
      });
    });
  }

  Worker &worker;
  kernel::SpaceOp space;
  emit::Stages stages;
  Expr length, columns;
  DenseMap<Operation *, Array> totals;
  /// Of the run at hand.
  Expr outer, begin, end;
};

} // namespace

void emitRows(Worker &worker, kernel::SpaceOp space) {
  const Expr &length = space.getSizes()[1];
  emit::Stages stages(*space.getBody());
  worker.forEachTask(space.getSizes()[0], cyclesOf(space, length) + 30, [&](const Expr &number) {
    Point row(worker, 1);
    row.bind("o", number);
    for (int64_t stage : llvm::seq(stages.count())) {
      for (Operation *op : stages.select(stage, /*varies=*/false))
        row.emit(op);
      if (Pass pass(worker, stages, stage); !pass.isEmpty())
        for (auto [reduction, total] :
             llvm::zip_equal(pass.reductions, reduceRow(worker, pass, row, length)))
          row.set(reduction, total);
    }
  });
}

void emitColumns(Worker &worker, kernel::SpaceOp space) { ColumnEmitter(worker, space).emit(); }

} // namespace tcc::cpu
