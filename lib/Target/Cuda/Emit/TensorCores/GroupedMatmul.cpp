// A block finds its segment, and then sweeps over K through two stages of shared memory, so that
// one step's copies overlap the previous step's products.
#include "../Spaces.h"
#include "Tile.h"

using namespace mlir;
using tcc::kernel::GroupedMatmulOp;

namespace tcc::emit {
namespace {

constexpr int64_t tileRows = GroupedMatmulOp::tileRows, rowsPerWarp = GroupedMatmulOp::rowsPerWarp;

Type elementOf(TypedValue<kernel::BufferType> buffer) { return buffer.getType().getElementType(); }

/// A part of M or K.
struct Span {
  Expr begin, count;
};

class GroupedMatmulEmitter {
public:
  GroupedMatmulEmitter(Thread &thread, GroupedMatmulOp op)
      : thread(thread), op(op), warp(thread, elementOf(op.getLhs())), groups(op.getSizes()[0]),
        m(op.getSizes()[1]), n(op.getSizes()[2]), k(op.getSizes()[3]),
        depth(GroupedMatmulOp::stepBytes / storedBytes(warp.element)),
        memory(thread.dynamicSharedMemory()) {}

  void emit() {
    Index tile = delinearize(thread.blockId(), op.getGrid());
    firstColumn = named(tile[1], op.getGrid()[1]) * op.getTileColumns();
    if (op.getDividesRows())
      locateAmongRows(named(tile[0], op.getGrid()[0]));
    else
      locateAmongGroups(tile[0]);
    thread.when(thread.holds(rows.count - 1), [&] { store(multiply()); });
  }

private:
  Expr named(const Expr &e, const Expr &extent) {
    return e.isConstant() ? e : thread.variable(thread.value(e), extent);
  }

  /// Where a segment starts. The one after the last ends with the size that they divide.
  Expr startOf(const Expr &segment) {
    Expr size = op.getDividesRows() ? m : k;
    Type word = thread.b.getI64Type();
    Values start = {thread.value(min(segment, 1) * size, word)};
    start = thread.orElse(thread.holds({segment - 1, groups - segment}), start, [&] {
      Value end = thread.load(thread.pointerTo(op.getEnds()), word, segment - 1).front();
      return Values{arith::MinUIOp::create(thread.b, end, thread.value(size, word))};
    });
    return thread.variable(start.front(), size + 1);
  }

  /// See GroupedMatmulOp::getGrid.
  void locateAmongRows(const Expr &tile) {
    auto firstTileOf = [&](const Expr &segment, const Expr &start) {
      return floorDiv(start, tileRows) + segment;
    };
    Type word = thread.b.getI64Type();
    int64_t steps = llvm::bit_width<uint64_t>(std::min(groups.range().max, llvm::maxIntN(32)));
    Values range = {thread.value(0, word), thread.value(groups, word)};
    range = thread.loop(0, steps, 1, range, [&](const Expr &, Values now) -> Values {
      Expr low = thread.variable(now[0], groups + 1), high = thread.variable(now[1], groups + 1);
      Expr middle = named(floorDiv(low + high + 1, 2), groups + 1);
      Value isReached = thread.holds(tile - firstTileOf(middle, startOf(middle)));
      return {thread.choose(isReached, thread.value(middle, word), now[0]),
              thread.choose(isReached, now[1], thread.value(max(middle - 1, 0), word))};
    });
    group = thread.variable(range.front(), groups + 1);
    Expr start = startOf(group);
    Expr first = named(min(start + max(tile - firstTileOf(group, start), 0) * tileRows, m), m + 1);
    rows = {first, named(clampedTo(startOf(group + 1) - first, 0, tileRows), tileRows + 1)};
    terms = {0, named(k * min(groups - group, 1), k + 1)};
    resultRow = first;
  }

  void locateAmongGroups(const Expr &tile) {
    Index at = delinearize(tile, {groups, ceilDiv(m, tileRows)});
    group = named(at[0], groups);
    Expr first = named(at[1], ceilDiv(m, tileRows)) * tileRows, start = startOf(group);
    rows = {first, named(clampedTo(m - first, 0, tileRows), tileRows + 1)};
    terms = {start, named(max(startOf(group + 1) - start, 0), k + 1)};
    resultRow = group * m + first;
  }

  Tile tileOf(int64_t height, int64_t width, bool transposed, const Expr &start, Type element) {
    if (transposed)
      std::swap(height, width);
    return {warp, memory, height, width * storedBytes(element), start, element, element.isF32()};
  }
  Expr stageOf(const Expr &step) { return mod(step, 2) * op.getStageBytes(); }
  Tile leftTile(const Expr &step) {
    return tileOf(tileRows, depth, op.getLhsTransposed(), stageOf(step), warp.element);
  }
  Tile rightTile(const Expr &step) {
    return tileOf(depth, op.getTileColumns(), op.getRhsTransposed(),
                  stageOf(step) + tileRows * GroupedMatmulOp::stepBytes, warp.element);
  }

  Window windowOf(Value buffer, ShapeRef layout, bool transposed, Span down, Span across) {
    if (transposed)
      std::swap(down, across);
    return {thread.pointerTo(buffer),
            layout[0] + group * layout[2] + down.begin * layout[1] + across.begin,
            layout[1],
            1,
            down.count,
            across.count};
  }

  void fetch(const Expr &step) {
    // After the last segment of rows a block takes no step, so `k` serves, and shows its alignment.
    Span inner = {terms.begin + step * depth,
                  (op.getDividesRows() ? k : terms.count) - step * depth};
    Span down = {rows.begin, op.getDividesRows() ? rows.count : m - rows.begin};
    thread.when(thread.holds(terms.count - 1 - step * depth), [&] {
      leftTile(step).fetch(
          windowOf(op.getLhs(), op.getLhsLayout(), op.getLhsTransposed(), down, inner));
      rightTile(step).fetch(windowOf(op.getRhs(), op.getRhsLayout(), op.getRhsTransposed(), inner,
                                     {firstColumn, n - firstColumn}));
    });
  }

  Fragments multiply() {
    Fragments sum = warp.zeros(rowsPerWarp, op.getTileColumns());
    Expr warpRow = warp.index * rowsPerWarp;
    fetch(0);
    sum.values = thread.loop(
        0, ceilDiv(terms.count, depth), 1, sum.values, [&](const Expr &step, const Values &before) {
          keepRolled(thread);
          awaitCopies(thread);
          fetch(step + 1);
          return thread.orElse(thread.holds(rows.count - 1 - warpRow), before, [&] {
            Fragments next{sum.rows, sum.columns, before};
            auto left = [&, tile = leftTile(step)](int64_t down, int64_t across) {
              return tile.loadLeft(warpRow + down * square, across * square, op.getLhsTransposed());
            };
            multiplyAdd(warp, next, left, depth, rightTile(step), op.getRhsTransposed());
            return next.values;
          });
        });
    return sum;
  }

  void store(const Fragments &sum) {
    Tile staged = tileOf(tileRows, op.getTileColumns(), false, 0, elementOf(op.getOutput()));
    awaitCopies(thread);
    staged.store(sum, warp.index * rowsPerWarp);
    thread.barrier();
    staged.flush({thread.pointerTo(op.getOutput()), resultRow * n + firstColumn, n, 1, rows.count,
                  n - firstColumn});
  }

  Thread &thread;
  GroupedMatmulOp op;
  Warp warp;
  Expr groups, m, n, k;
  /// The terms of one step.
  int64_t depth;
  Value memory;
  /// What this block computes. Its `resultRow` counts through all the result's matrices.
  Expr group, firstColumn, resultRow;
  Span rows, terms;
};

} // namespace

void emitGroupedMatmul(Thread &thread, GroupedMatmulOp op) {
  GroupedMatmulEmitter(thread, op).emit();
}

} // namespace tcc::emit
