// Each query's delta, and the gradient of the queries.
#include "Parts.h"
#include "Scores.h"

using namespace mlir;

namespace tcc::emit::attention {

/// The sum of the output times its gradient, in the thread's row `i`.
static Value computeDelta(Block &block, int64_t i) {
  Warp &warp = block.warp;
  int64_t perLoad = 16 / storedBytes(warp.element), perRound = 4 * perLoad;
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

/// Sweeps over the keys, and gives `add` the gradient of the scores for these deltas.
static Fragments sumOverKeys(
    Block &block, const Values &deltas, const Fragments &zeros,
    llvm::function_ref<void(Scores &, const Step &, const Fragments &gradient, Fragments &sum)>
        add) {
  Scores scores(block);
  QueryTotals totals = scores.loadTotals(block.first, /*withDelta=*/false);
  totals.delta = totals.maximum.map([&](int64_t i, int64_t) { return deltas[i]; });
  LeftOperand queries = block.residentRows(Role::Query);
  LeftOperand outputGradient = block.residentRows(Role::OutputGradient);
  return block.sweep({zeros}, [&](const Step &step, Carried &carried) {
    Fragments weights = scores.weights(scores.compute(step, queries), totals);
    add(scores, step,
        scores.gradient(step, weights, scores.dropout.kept(step), outputGradient, totals),
        carried[0]);
  })[0];
}

/// Each row's sum of the weights times their gradient, which is its delta before any rounding.
static Values sumDeltas(Block &block) {
  Warp &warp = block.warp;
  block.startSweep();
  Fragments zeros = Fragments::generate(block.tiling.rowsPerWarp / 8, 1,
                                        [&](int64_t, int64_t) { return warp.constant(0); });
  Fragments own = sumOverKeys(block, zeros.values, zeros,
                              [&](Scores &, const Step &, const Fragments &terms, Fragments &sum) {
                                for (int64_t i : llvm::seq(terms.rows))
                                  for (int64_t j : llvm::seq(terms.columns))
                                    sum.at(i, 0) = warp.add(sum(i), terms(i, j));
                              });
  awaitCopies(block.thread); // The next sweep overwrites the tiles.
  return own.map([&](int64_t i, int64_t) { return warp.sumOverRow(own(i)); }).values;
}

void emitQuery(Block &block) {
  bool hasGradient = block.has(Role::QueryGradient), hasOutput = block.has(Role::Output);
  Values deltas = hasOutput ? Values() : sumDeltas(block);
  if (hasGradient)
    block.startSweep();
  if (hasOutput)
    for (int64_t i : llvm::seq(block.tiling.rowsPerWarp / 8))
      deltas.push_back(computeDelta(block, i));
  for (int64_t i : llvm::seq(std::ssize(deltas)))
    block.storeToRow(Role::Delta, i, deltas[i]);
  if (!hasGradient)
    return;

  Fragments zeros = block.warp.zeros(block.tiling.rowsPerWarp, block.op.getHeadSize());
  Fragments result =
      sumOverKeys(block, deltas, zeros,
                  [](Scores &scores, const Step &step, const Fragments &gradient, Fragments &sum) {
                    scores.accumulate(sum, scores.ofProducts(gradient, step), Role::Key, step);
                  });
  block.storeResult(Role::QueryGradient, result, block.op.getScale().convertToDouble());
}

} // namespace tcc::emit::attention
