// Matrices in shared memory: their swizzle, their copies, and the matmuls that read them.
#pragma once

#include "Warp.h"

namespace tcc::emit {

/// What lies in global memory from some element of a tensor to the ends of its last two dimensions.
struct Window {
  mlir::Value pointer;
  Expr offset, rowStride, columnStride;
  Expr rows, columns;
};

/// A tile is stored as panels of up to 128 bytes' width, one after another. Within a panel, each
/// row's 16-byte chunks are permuted by an exclusive or with the row's number. So one chunk of
/// eight neighbouring rows covers every bank once, as does a copy's run along a row.
class Tile {
public:
  /// `start` is a multiple of 128 bytes. With `widePairs`, chunks are 32 bytes, which suits a
  /// half-warp's access to pairs of f32 in four rows.
  Tile(Warp &warp, mlir::Value memory, int64_t rows, int64_t rowBytes, Expr start,
       mlir::Type element, bool widePairs);

  /// Starts the block's copy, with zeros past the window's ends. It is complete after
  /// `awaitCopies`.
  void fetch(const Window &source) const;
  /// The block copies out what lies within the window.
  void flush(const Window &target) const;

  /// `count` neighbours. A tile of one row stands for any number of them.
  Values load(const Expr &row, const Expr &column, int64_t count) const;
  /// Rounds and writes the warp's matrix.
  void store(const Fragments &matrix, const Expr &firstRow) const;

  /// The square of a matmul's left operand from this row and column. If `transposed`, that operand
  /// is the transpose of what the tile holds.
  Factor loadLeft(const Expr &row, int64_t column, bool transposed = false) const;
  /// The same of its right operand.
  Factor loadRight(int64_t row, int64_t column, bool transposed) const;

private:
  using Move = llvm::function_ref<void(mlir::Value shared, mlir::Value global, mlir::Value inside)>;

  /// Two neighbours of an f32 operand along the size that is summed over, which is at `inner`.
  std::array<mlir::Value, 2> loadPair(const Expr &outer, const Expr &inner, bool innerIsRow) const;
  mlir::Value address(const Expr &row, const Expr &column) const;
  /// The widest access that the window's alignment allows, in bytes.
  int64_t accessBytes(const Window &window) const;
  /// Shares the tile among the block's threads, `bytes` at a time.
  void forEachPiece(const Window &window, int64_t bytes, Move move) const;

  Warp &warp;
  mlir::Value memory;
  Expr start;
  mlir::Type element;
  int64_t rows, rowBytes, elementBytes, panelBytes, chunkBytes;
};

/// Waits for the copies of every thread in the block, which is also a barrier.
void awaitCopies(Thread &thread);

/// Gives the square (down, across) of a matmul's left operand.
using LeftOperand = std::function<Factor(int64_t down, int64_t across)>;
LeftOperand asLeftOperand(Warp &warp, const Fragments &wide);

/// Adds `lhs`, which has `depth` columns, times `rhs` or its transpose to `sum`.
void multiplyAdd(Warp &warp, Fragments &sum, const LeftOperand &lhs, int64_t depth, const Tile &rhs,
                 bool transposed);

} // namespace tcc::emit
