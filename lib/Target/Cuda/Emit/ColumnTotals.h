#pragma once

#include "Point.h"
#include "ThreadGroup.h"

namespace tcc::emit {

/// What a row tile's `kernel.accumulate` ops have gathered so far. A thread meets the same columns
/// in every row, so the totals stay in its registers until the row tile ends.
class ColumnTotals {
public:
  ColumnTotals(Thread &thread, kernel::SpaceOp space, const ThreadGroup &group);

  /// Combines a thread's `chunk`th vector of one more row, if that `exists`, into the totals.
  void add(kernel::AccumulateOp op, int64_t chunk, const PerLane<mlir::Value> &terms,
           mlir::Value exists);
  /// Combines the block's thread groups pairwise by their numbers, and writes the result for this
  /// row tile.
  void store(const Expr &rowTile);

  /// By op, then by chunk, then by lane.
  Values totals;

private:
  llvm::MutableArrayRef<mlir::Value> totalsOf(kernel::AccumulateOp op);
  void storeOwn(kernel::AccumulateOp op, const Expr &rowTile);
  void storeCombined(kernel::AccumulateOp op, const Expr &rowTile, mlir::Value shared);
  /// The distance in shared memory, in vectors, from one of a thread's vectors to its next.
  int64_t pitch() const;

  Thread &thread;
  const ThreadGroup &group;
  llvm::SmallVector<kernel::AccumulateOp> ops;
  int64_t length, vectorWidth, chunks;
  /// How many totals one access moves.
  int64_t width;
};

} // namespace tcc::emit
