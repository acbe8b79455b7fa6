// A task walks along `r` in a vector of columns. As in PyTorch, floats are carried in f64.
#include "Emit/Combine.h"
#include "Kernels.h"
#include "Point.h"
#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::cpu {

void emitScan(Worker &worker, kernel::SpaceOp space) {
  constexpr int64_t columnsOfTask = 16;
  require(llvm::hasSingleElement(space.getOps<kernel::ScanOp>()), "a scan kernel holds one scan");
  kernel::ScanOp scan = *space.getOps<kernel::ScanOp>().begin();
  ImplicitLocOpBuilder &b = worker.b;
  const Expr &length = space.getSizes()[1], &columns = space.getSizes()[2];
  bool widens =
      scan.getType().isF32() &&
      llvm::is_contained({kernel::Combiner::Sum, kernel::Combiner::Prod}, scan.getCombiner());
  Type carried = widens ? b.getF64Type() : scan.getType();

  auto walk = [&](const Expr &outer, const Expr &positions, int64_t lanes) {
    Value identity = emit::spread(b, emit::identityOf(b, scan.getCombiner(), carried), lanes);
    worker.forEach(0, length, {identity}, [&](const Expr &row, Values earlier) -> Values {
      Point point(worker, lanes);
      point.bind("o", outer);
      point.bind("r", row);
      point.bind("c", positions);
      auto operand = [&](Value value) {
        Lanes x(b, emit::spread(b, point.get(value), lanes));
        return widens ? x.to<arith::ExtFOp>(carried) : x;
      };
      Lanes term = operand(scan.getValue()), next = term;
      // An infinite factor times nothing would be NaN.
      if (scan.getFactor())
        next = select(worker.areInside(row - 1, 1),
                      operand(scan.getFactor()) * Lanes(b, earlier[0]) + term, term);
      else
        next = {b, emit::combine(b, scan.getCombiner(), earlier[0], term)};
      point.set(scan, widens ? next.to<arith::TruncFOp>(scan.getType()) : next);
      point.emitAll(*space.getBody());
      return {next};
    });
  };
  worker.forEachRun(space.getSizes()[0], ceilDiv(columns, columnsOfTask), 1,
                    cyclesOf(space, length * columnsOfTask) + 8,
                    [&](const Expr &outer, const Expr &first, const Expr &) {
                      worker.forEachVector(first * columnsOfTask,
                                           min((first + 1) * columnsOfTask, columns), columns,
                                           worker.lanesFor(b.getF32Type()),
                                           [&](const Expr &positions, int64_t lanes) {
                                             walk(outer, positions, lanes);
                                           });
                    });
}

} // namespace tcc::cpu
