#include "Scores.h"

#include "prim/Attention.h"

#include <numbers>

using namespace mlir;

namespace tcc::emit::attention {

static constexpr double hidden = -std::numeric_limits<double>::infinity();

Scores::Scores(Block &block)
    : dropout(block), block(block), warp(block.warp), isInBaseTwo(!block.has(Role::Bias)) {}

Fragments Scores::product(const LeftOperand &rows, int64_t depth, Role columns, const Step &step) {
  Fragments sum = warp.zeros(block.tiling.rowsPerWarp, block.tiling.columns);
  multiplyAdd(warp, sum, rows, depth, block.tile(columns, step), /*transposed=*/true);
  return sum;
}

void Scores::accumulate(Fragments &sum, const Fragments &matrix, Role role, const Step &step) {
  multiplyAdd(warp, sum, asLeftOperand(warp, matrix), block.tiling.columns, block.tile(role, step),
              /*transposed=*/false);
}

Fragments Scores::load(Role role, const Step &step) {
  Tile tile = block.tile(role, step);
  Values pair;
  return Fragments::generate(block.tiling.rowsPerWarp / 8, block.tiling.columns / 4,
                             [&](int64_t i, int64_t j) {
                               Expr row = block.warpRow() + warp.row(i);
                               if (block.isTransposed)
                                 return tile.load(warp.column(j), row, 1).front();
                               if (j % 2 == 0)
                                 pair = tile.load(row, warp.column(j), 2);
                               return pair[j % 2];
                             });
}

void Scores::updateIf(Value condition, Fragments &scores, llvm::function_ref<Fragments()> updated) {
  scores.values = block.thread.orElse(condition, scores.values, [&] { return updated().values; });
}

void Scores::hideEdges(Fragments &scores, const Step &step) {
  Step own = block.ofWarp(step);
  int64_t columns = block.tiling.columns, keys = block.keysPerWarp();
  Expr columnsLeft = clampedTo(block.isTransposed ? block.op.getQueries() - step.firstQuery
                                                  : block.op.getKeys() - step.firstKey,
                               0, columns);
  Expr lead = keys; // How far past its own position, within the warp's scores, a query sees.
  if (std::optional<Expr> diagonal = block.op.getDiagonal())
    lead = clampedTo(own.firstQuery + *diagonal - own.firstKey, -block.queriesPerWarp(), keys);
  Value isWhole = block.thread.holds({columnsLeft - columns, lead - (keys - 1)});
  if (!isWhole)
    return;
  Value isCut = arith::XOrIOp::create(warp.b, isWhole, arith::ConstantIntOp::create(warp.b, 1, 1));
  updateIf(isCut, scores, [&] {
    Value nothing = warp.constant(hidden);
    return scores.map([&](int64_t i, int64_t j) {
      Expr keyPastQuery = (warp.column(j) - warp.row(i)) * (block.isTransposed ? -1 : 1);
      return warp.select(
          allHold(block.thread, {columnsLeft - 1 - warp.column(j), lead - keyPastQuery}),
          scores(i, j), nothing);
    });
  });
}

void Scores::fillMasked(Fragments &matrix, const Step &step, double number) {
  updateIf(block.hasBit(step.bits, prim::AttentionTile::masked), matrix, [&] {
    Fragments mask = load(Role::Mask, step);
    Value fill = warp.constant(number);
    return matrix.map(
        [&](int64_t i, int64_t j) { return warp.select(mask(i, j), matrix(i, j), fill); });
  });
}

Fragments Scores::ofProducts(Fragments matrix, const Step &step) {
  if (block.has(Role::Mask) && block.op.getMasksProducts())
    fillMasked(matrix, step, 0);
  return matrix;
}

Fragments Scores::compute(const Step &step, const LeftOperand &rows) {
  Fragments scores =
      product(rows, block.op.getHeadSize(), block.isTransposed ? Role::Query : Role::Key, step);
  // Not fused with the subtraction of the maximum: the rounding error of a large one would remain.
  Value scale = warp.constant(block.op.getScale().convertToDouble() *
                              (isInBaseTwo ? std::numbers::log2e : 1));
  scores = scores.map([&](int64_t i, int64_t j) { return warp.multiply(scores(i, j), scale); });
  scores = ofProducts(scores, step);
  if (block.has(Role::Bias))
    updateIf(block.hasBit(step.bits, prim::AttentionTile::biased), scores, [&] {
      Fragments bias = load(Role::Bias, step);
      return scores.map(
          [&](int64_t i, int64_t j) { return warp.add(scores(i, j), warp.widen(bias(i, j))); });
    });
  if (block.has(Role::Mask) && !block.op.getMasksProducts())
    fillMasked(scores, step, hidden);
  hideEdges(scores, step);
  return scores;
}

Value Scores::exponential(Value score, Value maximum, Value logSum) {
  Value exponent = warp.subtract(score, maximum);
  if (isInBaseTwo)
    return warp.exp2(logSum ? warp.subtract(exponent, logSum) : exponent);
  Value log2e = warp.constant(std::numbers::log2e);
  return warp.exp2(logSum ? warp.fma(exponent, log2e, arith::NegFOp::create(warp.b, logSum))
                          : warp.multiply(exponent, log2e));
}

QueryTotals Scores::loadTotals(const Step &step, bool withDelta) {
  int64_t rows = block.tiling.rowsPerWarp / 8, columns = block.tiling.columns / 4;
  int64_t perRow = block.op.getStatisticsPerRow();
  Values statistics, deltas;
  if (block.isTransposed) {
    for (int64_t j = 0; j < columns; j += 2) {
      statistics.append(
          block.tile(Role::Statistics, step).load(0, perRow * warp.column(j), 2 * perRow));
      if (withDelta)
        deltas.append(block.tile(Role::Delta, step).load(0, warp.column(j), 2));
    }
  } else {
    for (int64_t i : llvm::seq(rows)) {
      statistics.append(block.loadFromRow(Role::Statistics, step, i, 0, perRow));
      if (withDelta)
        deltas.append(block.loadFromRow(Role::Delta, step, i, 0, 1));
    }
  }
  auto spread = [&](ArrayRef<Value> values, int64_t stride) {
    return Fragments::generate(rows, columns, [&](int64_t i, int64_t j) {
      return values[stride * (block.isTransposed ? j : i)];
    });
  };
  Values logSums(statistics.size());
  if (block.op.getLogSumExp())
    for (Value &logSumExp : statistics)
      logSumExp = warp.multiply(logSumExp, warp.constant(std::numbers::log2e));
  else
    logSums.assign(statistics.begin() + 1, statistics.end());
  return {spread(statistics, perRow), spread(logSums, perRow),
          withDelta ? spread(deltas, 1) : Fragments()};
}

Fragments Scores::weights(const Fragments &scores, const QueryTotals &totals) {
  return scores.map([&](int64_t i, int64_t j) {
    return exponential(scores(i, j), totals.maximum(i, j), totals.logSum(i, j));
  });
}

Fragments Scores::dropped(const Fragments &weights, const Fragments &kept) {
  Value zero = warp.constant(0);
  return weights.map(
      [&](int64_t i, int64_t j) { return warp.select(kept(i, j), weights(i, j), zero); });
}

Fragments Scores::gradient(const Step &step, const Fragments &weights, const Fragments &kept,
                           const LeftOperand &rows, const QueryTotals &totals) {
  Role columns = block.isTransposed ? Role::OutputGradient : Role::Value;
  Fragments passed = dropped(product(rows, block.op.getValueSize(), columns, step), kept);
  Value factor = warp.constant(dropout.factor());
  return weights.map([&](int64_t i, int64_t j) {
    Value delta = totals.delta(i, j);
    Value centred = kept(i, j)
                        ? warp.fma(passed(i, j), factor, arith::NegFOp::create(warp.b, delta))
                        : warp.subtract(passed(i, j), delta);
    return warp.multiply(weights(i, j), centred);
  });
}

} // namespace tcc::emit::attention
