// Each query's delta, and the gradient of the queries.
#include "Parts.h"
#include "Scores.h"

using namespace mlir;

namespace tcc::emit::attention {

/// The sum of the output times its gradient, in the thread's row `i`.
static Value computeDelta(Block &block, int64_t i) {
  constexpr int64_t perLoad = 8, perRound = 4 * perLoad;
  Warp &warp = block.warp;
  int64_t size = block.op.getValueSize();
  Value delta = warp.constant(0);
  for (int64_t start = 0; start < size; start += perRound) {
    Expr load = start / perLoad + mod(warp.lane, 4);
    Expr column = block.thread.clamp(load, size / perLoad) * perLoad;
    Values output = block.loadFromRow(Role::Output, block.first, i, column, perLoad);
    Values gradient = block.loadFromRow(Role::OutputGradient, block.first, i, column, perLoad);
    Value sum = delta;
    for (auto [x, y] : llvm::zip_equal(output, gradient))
      sum = warp.fma(warp.widen(x), warp.widen(y), sum);
    delta = warp.select(block.thread.holds(size / perLoad - 1 - load), sum, delta);
  }
  return warp.sumOverRow(delta);
}

void emitQuery(Block &block) {
  bool hasGradient = block.has(Role::QueryGradient);
  if (hasGradient)
    block.startSweep();
  auto deltas = llvm::map_to_vector(llvm::seq(block.tiling.rowsPerWarp / 8),
                                    [&](int64_t i) { return computeDelta(block, i); });
  for (int64_t i : llvm::seq(std::ssize(deltas)))
    block.storeToRow(Role::Delta, i, deltas[i]);
  if (!hasGradient)
    return;

  Scores scores(block);
  QueryTotals totals = scores.loadTotals(block.first, /*withDelta=*/false);
  totals.delta = totals.maximum.map([&](int64_t i, int64_t) { return deltas[i]; });
  LeftOperand queries = block.residentRows(Role::Query);
  LeftOperand outputGradient = block.residentRows(Role::OutputGradient);
  Fragments zeros = block.warp.zeros(block.tiling.rowsPerWarp, block.op.getHeadSize());
  Carried sum = block.sweep({zeros}, [&](const Step &step, Carried &carried) {
    Fragments weights = scores.weights(scores.compute(step, queries), totals);
    Fragments gradient =
        scores.gradient(step, weights, scores.dropout.kept(step), outputGradient, totals);
    scores.accumulate(carried[0], gradient, Role::Key, step);
  });
  block.storeResult(Role::QueryGradient, sum[0], block.op.getScale().convertToDouble());
}

} // namespace tcc::emit::attention
