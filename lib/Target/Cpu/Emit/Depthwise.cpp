// In a depthwise convolution both operands differ by column, so a tile multiplies vectors by
// vectors. Its rows are neighbouring pixels, or for the weight's gradient neighbouring taps, and
// share each vector of the right operand.
#include "Kernels.h"
#include "Math.h"
#include "Panels.h"

using namespace mlir;

namespace tcc::cpu {
namespace {

class DepthwiseEmitter {
public:
  DepthwiseEmitter(Worker &worker, kernel::ContractionOp op)
      : worker(worker), op(op), sizes(op.getSizes()), lhs(worker.arrayOf(op.getLhs())),
        rhs(worker.arrayOf(op.getRhs())), type(computeTypeOf(lhs.element)),
        width(Tile(worker, type, 1, sizes.columns).width()),
        rows(std::clamp<int64_t>(sizes.rows.range().max, 1, 4)),
        sums(worker.scratch(type, rows * width)) {}

  void emit() {
    constexpr int64_t blockRows = 64, mostTasks = 16;
    Expr rowBlocks = ceilDiv(sizes.rows, blockRows);
    Expr cycles = min(sizes.rows, blockRows) * (4 * sizes.taps * sizes.terms + 8);
    worker.forEachRun(
        sizes.batches * rowBlocks, ceilDiv(sizes.columns, Blocking::columnsPerTask), mostTasks,
        cycles, [&](const Expr &line, const Expr &first, const Expr &count) {
          place.batch = worker.name(floorDiv(line, rowBlocks), sizes.batches);
          Expr firstRow = mod(line, rowBlocks) * blockRows;
          int64_t panelsOfTask = Blocking::columnsPerTask / width;
          Expr allPanels = ceilDiv(sizes.columns, width), firstPanel = first * panelsOfTask;
          worker.forEach(
              ceilDiv(min(sizes.rows - firstRow, blockRows), rows), [&](const Expr &strip) {
                Expr row = worker.name(firstRow + strip * rows, sizes.rows);
                worker.forEach(min(count * panelsOfTask, allPanels - firstPanel),
                               [&](const Expr &panel) {
                                 emitTile(row, worker.name(firstPanel + panel, allPanels));
                               });
              });
        });
  }

private:
  Lanes load(Array array, const Place &at, ShapeRef map) {
    Shape guards = at(map.drop_front());
    if (mod(sizes.columns, width) != 0)
      guards.push_back(sizes.columns - 1 - at.column);
    // The terms that only step through a group's channels share one test of the guards.
    Place first = at;
    first.term = 0;
    if (llvm::none_of(map.drop_front(),
                      [](const Expr &guard) { return guard.dependsOn(kernel::termVariable); }) &&
        !guards.empty() && mod(sizes.columns, width) == 0 && op.getPacked() &&
        strideAlong(map.front(), kernel::termVariable) == 1) {
      first.column = at.column - Worker::lane(width);
      Expr start = first(map.front());
      return widen(worker.isa,
                   worker.load(worker.offset(array, start, worker.holds(guards)),
                               at(map.front()) - start, width),
                   array.element);
    }
    return widen(worker.isa, worker.load(array, at(map.front()), width, guards), array.element);
  }

  Lanes loadRight(const Place &at, const Expr &panel) {
    if (!op.getPacked())
      return load(rhs, at, op.getRhsMap());
    Blocking blocking(sizes);
    Expr block =
        floorDiv(at.tap, blocking.taps) * blocking.termBlocks + floorDiv(at.term, blocking.terms);
    Expr within = mod(at.tap, blocking.taps) * blocking.terms + mod(at.term, blocking.terms);
    Expr start =
        (block * blocking.paddedColumns + panel * width) * blocking.depth() + within * width;
    return widen(worker.isa, worker.load(rhs, start + Worker::lane(width), width), rhs.element);
  }

  void emitTile(const Expr &firstRow, const Expr &panel) {
    constexpr int64_t mostToUnroll = 8;
    Place at = place;
    at.column = panel * width + Worker::lane(width);
    // Past the last row it repeats that one.
    auto ownRows = llvm::map_to_vector(
        llvm::seq(rows), [&](int64_t row) { return worker.clamp(firstRow + row, sizes.rows); });
    auto addTerm = [&](const Expr &term, Values totals) {
      at.term = term;
      Lanes right = loadRight(at, panel);
      for (auto [row, total] : llvm::zip_equal(ownRows, totals)) {
        at.row = row;
        total =
            multiplyAdd(worker.isa, load(lhs, at, op.getLhsMap()), right, Lanes(worker.b, total));
      }
      return totals;
    };
    Values none(rows, worker.zeros(type, width));
    Values totals = worker.forEach(0, sizes.taps, none, [&](const Expr &tap, Values before) {
      at.tap = tap;
      if (sizes.terms.isConstant() && sizes.terms.hint() <= mostToUnroll && worker.isa.isModern &&
          op.getPacked()) {
        for (int64_t term : llvm::seq(sizes.terms.hint()))
          before = addTerm(term, std::move(before));
        return before;
      }
      // Two levels keep the long sums of a weight's gradient accurate.
      for (auto [total, ofTap] :
           llvm::zip_equal(before, worker.forEach(0, sizes.terms, none, addTerm)))
        total = Lanes(worker.b, total) + Lanes(worker.b, ofTap);
      return before;
    });
    for (auto [row, total] : llvm::enumerate(totals))
      worker.store(total, sums, static_cast<int64_t>(row) * width + Worker::lane(width), width);
    emitEpilogue(worker, op, sums, min(sizes.rows - firstRow, rows), width, panel * width,
                 sizes.columns, [&](const Expr &row, const Expr &columns) {
                   at.row = worker.name(firstRow + row, sizes.rows);
                   at.column = columns;
                   return at(op.getResultMap());
                 });
  }

  Worker &worker;
  kernel::ContractionOp op;
  kernel::ContractionSizes sizes;
  Array lhs, rhs;
  Type type;
  int64_t width, rows;
  Array sums;
  Place place;
};

} // namespace

void emitDepthwise(Worker &worker, kernel::ContractionOp op) {
  DepthwiseEmitter(worker, op).emit();
}

} // namespace tcc::cpu
