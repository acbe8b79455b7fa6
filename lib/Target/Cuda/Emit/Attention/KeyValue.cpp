// The gradients of keys and values. With the scores transposed, the weights and their gradient are
// left operands as they lie in registers, and each warp sums the rows that it owns.
#include "Parts.h"
#include "Scores.h"

namespace tcc::emit::attention {

static void emitSweep(Block &block, bool ofKey, bool ofValue) {
  if (ofKey)
    block.startSweep();
  else
    block.startSweep({Role::Value, Role::Delta});
  Scores scores(block);
  LeftOperand keys = block.residentRows(Role::Key);
  LeftOperand values = ofKey ? block.residentRows(Role::Value) : nullptr;

  int64_t rows = block.tiling.rowsPerWarp;
  Carried zeros = {block.warp.zeros(rows, ofKey ? block.op.getHeadSize() : 0),
                   block.warp.zeros(rows, ofValue ? block.op.getValueSize() : 0)};
  Carried sums = block.sweep(zeros, [&](const Step &step, Carried &carried) {
    Fragments weights = scores.compute(step, keys);
    QueryTotals totals = scores.loadTotals(step, ofKey);
    weights = scores.weights(weights, totals);
    Fragments kept = scores.dropout.kept(step);
    if (ofValue)
      scores.accumulate(carried[1], scores.dropped(weights, kept), Role::OutputGradient, step);
    if (ofKey) {
      Fragments gradient = scores.gradient(step, weights, kept, values, totals);
      scores.accumulate(carried[0], scores.ofProducts(gradient, step), Role::Query, step);
    }
  });
  if (ofValue)
    block.storeResult(Role::ValueGradient, sums[1], scores.dropout.factor());
  if (ofKey)
    block.storeResult(Role::KeyGradient, sums[0], block.op.getScale().convertToDouble());
}

void emitKeyValue(Block &block) {
  if (!block.tiling.sweepsTwice)
    return emitSweep(block, block.has(Role::KeyGradient), block.has(Role::ValueGradient));
  emitSweep(block, /*ofKey=*/true, /*ofValue=*/false);
  block.thread.barrier();
  emitSweep(block, /*ofKey=*/false, /*ofValue=*/true);
}

} // namespace tcc::emit::attention
