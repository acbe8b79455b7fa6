// How a kernel.attention divides its scores among blocks and warps, and lays out shared memory.
//
// A block owns some `rows` of the scores and sweeps over their `columns`. Rows are queries and
// columns are keys, except in the `key_value` part, which works on the transposed scores. What
// belongs to the rows is resident: it is fetched once. What belongs to the columns is streamed
// through two stages, so that one step's copies overlap the previous step's matmuls.
#pragma once

#include "kernel/Kernel.h"

#include <map>

namespace tcc::kernel {

/// The place of a matrix in shared memory.
struct SharedTile {
  enum class Use : uint8_t { Resident, Streamed, Result };
  Use use;
  int64_t rows, rowBytes;
  /// In bytes; of a streamed tile, in the first stage.
  int64_t offset = 0;
};

struct AttentionTiling {
  /// The side of the squares that a warp multiplies.
  static constexpr int64_t square = 16;

  int64_t warps = 4, rowsPerWarp = square, columns = square;
  /// Whether resident operands stay in registers, instead of being read again at each step.
  bool holdsResidents = false;
  /// Whether the gradients of key and value take a sweep each, because both would not fit.
  bool sweepsTwice = false;
  /// Results are at offset 0, over what the sweep has finished with.
  std::map<TensorRole, SharedTile> tiles;
  int64_t stageBytes = 0, sharedBytes = 0;

  /// Among the tilings that fit in registers and in shared memory, the one that moves the least
  /// through shared memory while keeping the GPU occupied. It depends on sizes, features and the
  /// target alone, so that equal calls round alike.
  static AttentionTiling choose(AttentionOp op);
  /// All that fit, the best by that measure first. Tuning may choose a later one.
  static std::vector<AttentionTiling> ranked(AttentionOp op);

  int64_t rows() const { return warps * rowsPerWarp; }
};

/// The batches, heads, tiles of rows and tiles of columns that have a block each.
Shape gridOf(AttentionOp op, const AttentionTiling &tiling);

} // namespace tcc::kernel
