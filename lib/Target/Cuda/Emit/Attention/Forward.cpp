// The output, by a softmax that rescales what it has summed whenever a row's maximum grows.
#include "Parts.h"
#include "Scores.h"

#include <numbers>

using namespace mlir;

namespace tcc::emit::attention {

static constexpr double lowest = -std::numeric_limits<double>::infinity();

/// What a row subtracts from its scores. While it has seen no key, -inf would make them NaN.
static Value shiftFor(Warp &warp, Value maximum) {
  return warp.select(warp.equals(maximum, lowest), warp.constant(0), maximum);
}

void emitForward(Block &block) {
  Warp &warp = block.warp;
  block.startSweep();
  Scores scores(block);
  LeftOperand queries = block.residentRows(Role::Query);

  Fragments zeros = warp.zeros(block.tiling.rowsPerWarp, block.op.getValueSize());
  auto forEachRow = [&](double number) {
    return Fragments::generate(zeros.rows, 1, [&](auto, auto) { return warp.constant(number); });
  };
  // A thread sums only its own columns until the end.
  Carried last = block.sweep(
      {zeros, forEachRow(lowest), forEachRow(0)}, [&](const Step &step, Carried &carried) {
        Fragments &output = carried[0], &maxima = carried[1], &sums = carried[2];
        Fragments weights = scores.compute(step, queries);
        for (int64_t i : llvm::seq(weights.rows)) {
          Value maximum = maxima(i);
          for (int64_t j : llvm::seq(weights.columns))
            maximum = warp.max(maximum, weights(i, j));
          maximum = warp.maxOverRow(maximum);
          Value shift = shiftFor(warp, maximum), decay = scores.exponential(maxima(i), shift);
          Value sum = warp.multiply(sums(i), decay);
          for (int64_t j : llvm::seq(weights.columns)) {
            weights.at(i, j) = scores.exponential(weights(i, j), shift);
            sum = warp.add(sum, weights(i, j));
          }
          for (int64_t j : llvm::seq(output.columns))
            output.at(i, j) = warp.multiply(output(i, j), decay);
          maxima.at(i, 0) = maximum;
          sums.at(i, 0) = sum;
        }
        scores.accumulate(output, scores.dropped(weights, scores.dropout.kept(step)), Role::Value,
                          step);
      });

  Fragments &output = last[0], &maxima = last[1], &sums = last[2];
  for (int64_t i : llvm::seq(output.rows)) {
    Value sum = warp.sumOverRow(sums(i));
    sum = warp.select(warp.equals(sum, 0), warp.constant(1), sum);
    if (block.has(Role::Statistics)) {
      Values statistics = {shiftFor(warp, maxima(i)), warp.log2(sum)};
      if (block.op.getLogSumExp())
        statistics = {warp.multiply(warp.add(statistics[0], statistics[1]),
                                    warp.constant(std::numbers::ln2))};
      block.storeToRow(Role::Statistics, i, statistics);
    }
    Value factor = warp.multiply(warp.reciprocal(sum), warp.constant(scores.dropout.factor()));
    for (int64_t j : llvm::seq(output.columns))
      output.at(i, j) = warp.multiply(output(i, j), factor);
  }
  block.storeResult(Role::Output, output);
}

} // namespace tcc::emit::attention
