#pragma once

#include "Point.h"
#include "Team.h"

namespace tcc::emit {

/// What a band's `kernel.accumulate` ops have gathered so far. A thread meets the same columns in
/// every row, so the totals stay in its registers until the band ends.
class ColumnTotals {
public:
  ColumnTotals(Thread &thread, kernel::SpaceOp space, const Team &team);

  /// Combines a thread's `chunk`th lanes of one more row, if that `exists`, into the totals.
  void add(kernel::AccumulateOp op, int64_t chunk, const PerLane<mlir::Value> &terms,
           mlir::Value exists);
  /// Combines the block's teams pairwise by their numbers, and writes the result for this band.
  void store(const Expr &band);

  /// By op, then by chunk, then by lane.
  Values totals;

private:
  llvm::MutableArrayRef<mlir::Value> totalsOf(kernel::AccumulateOp op);
  void storeOwn(kernel::AccumulateOp op, const Expr &band);
  void storeCombined(kernel::AccumulateOp op, const Expr &band, mlir::Value shared);
  /// The distance in shared memory, in vectors, from one of a thread's vectors to its next.
  int64_t pitch() const;

  Thread &thread;
  const Team &team;
  llvm::SmallVector<kernel::AccumulateOp> ops;
  int64_t length, lanes, chunks;
  /// How many totals one access moves.
  int64_t width;
};

} // namespace tcc::emit
