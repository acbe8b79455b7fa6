// What a block of any part knows: its place in the grid, its tensors, and its sweep over the
// scores.
#pragma once

#include "../TensorCores/Tile.h"
#include "kernel/AttentionTiling.h"

namespace tcc::emit::attention {

using Role = kernel::TensorRole;

/// The scores that a block works on at one step of its sweep.
struct Step {
  /// `head` is the query's.
  Expr batch, head, firstQuery, firstKey;
  /// Which stage holds the streamed tiles.
  Expr stage;
  /// The prim::AttentionTile bits of this warp's scores; null if there are no tiles.
  mlir::Value bits;
};

/// What a thread carries from one step to the next.
using Carried = llvm::SmallVector<Fragments, 3>;

class Block {
public:
  Block(Thread &thread, kernel::AttentionOp op);

  Thread &thread;
  kernel::AttentionOp op;
  const kernel::AttentionTiling tiling;
  Warp warp;
  /// Whether rows are keys and columns are queries.
  const bool isTransposed;
  /// Where the sweep starts.
  Step first;

  bool has(Role role) { return static_cast<bool>(op.find(role)); }
  /// The first of this warp's rows, within the block.
  Expr warpRow() const { return warp.index * tiling.rowsPerWarp; }
  /// The step's corner that belongs to this warp.
  Step ofWarp(Step step) const;
  int64_t queriesPerWarp() const { return isTransposed ? tiling.columns : tiling.rowsPerWarp; }
  int64_t keysPerWarp() const { return isTransposed ? tiling.rowsPerWarp : tiling.columns; }

  Tile tile(Role role, const Step &step);
  Window window(Role role, const Step &step);
  /// `count` neighbours from global memory, in the thread's row `i`, or the last row there is.
  Values loadFromRow(Role role, const Step &step, int64_t i, const Expr &column, int64_t count);
  /// Writes the statistics or the delta of the thread's row `i`.
  void storeToRow(Role role, int64_t i, llvm::ArrayRef<mlir::Value> elements);
  /// Whether the step's tile has this bit; null if there are no tiles.
  mlir::Value hasBit(mlir::Value bits, int64_t bit);

  /// Starts to fetch the resident tiles and those of the first step, apart from the `unused`.
  void startSweep(llvm::ArrayRef<Role> unused = {});
  /// The warp's rows of a tile.
  LeftOperand rowsOf(Role role, const Step &step);
  /// The same for a resident tile, which it may load into registers at once.
  LeftOperand residentRows(Role role);
  /// Runs `body` at each step where the warp has scores that count.
  Carried sweep(const Carried &initial, llvm::function_ref<void(const Step &, Carried &)> body);
  /// Writes the warps' results through shared memory, once the sweep is over.
  void storeResult(Role role, const Fragments &result, double factor = 1);

private:
  /// Sums the rows of a result as they were rounded.
  void storeSums(Role role, const Tile &staged, const Window &written);
  void locate();
  Step stepAt(const Expr &number);
  /// Each lane reads the bits of one step from `number` on, a byte for each 64 of the block's rows.
  mlir::Value lookAhead(const Expr &number);
  /// Starts to fetch the tiles of step `number`, if it exists and counts. Returns its `bits`, which
  /// it takes from what `lookAhead` last gave.
  mlir::Value prefetch(const Expr &number, mlir::Value upcoming);
  mlir::Value loadBits(const Step &step, int64_t rowOffset);
  mlir::Value warpHasWork(const Step &step);
  Expr named(const Expr &e, const Expr &extent);
  mlir::Type elementOf(Role role);

  mlir::Value sharedMemory;
  Shape grid;
  Index place;
  /// The sweep visits `repeats` heads or batches at each tile of columns from `firstColumnTile` on.
  Expr repeats, firstColumnTile, numSteps;
  llvm::SmallVector<Role> streamed;
  mlir::Value firstUpcoming;
  bool hasAwaitedResidents = false;
};

} // namespace tcc::emit::attention
