// The gradient of the bias. A block owns one tile, and sweeps over the batches and heads that share
// it.
#include "Parts.h"
#include "Scores.h"

namespace tcc::emit::attention {

void emitBias(Block &block) {
  Warp &warp = block.warp;
  block.startSweep();
  Scores scores(block);
  Fragments zeros = warp.zeros(block.tiling.rowsPerWarp, block.tiling.columns);
  Carried total = block.sweep({zeros}, [&](const Step &step, Carried &carried) {
    QueryTotals totals = scores.loadTotals(step, /*withDelta=*/true);
    Fragments weights =
        scores.weights(scores.compute(step, block.rowsOf(Role::Query, step)), totals);
    Fragments gradient = scores.gradient(step, weights, scores.dropout.kept(step),
                                         block.rowsOf(Role::OutputGradient, step), totals);
    Fragments &sum = carried[0];
    sum = sum.map([&](int64_t i, int64_t j) { return warp.add(sum(i, j), gradient(i, j)); });
  });
  block.storeResult(Role::BiasGradient, total[0]);
}

} // namespace tcc::emit::attention
