// The register tile, on which all matmuls, convolutions and attention run.
#pragma once

#include "Worker.h"

namespace tcc::cpu {

/// Some rows of one or two vectors. For each term it loads those vectors from a *panel* of the
/// right operand, and multiplies them by one element of the left for each row.
class Tile {
public:
  /// Of a shape that suits a result with these sizes. `type` is f32 or f64.
  Tile(Worker &worker, mlir::Type type, const Expr &ofRows, const Expr &ofColumns);

  int64_t width() const { return vectors * lanes; }
  int64_t size() const { return rows * width(); }

  /// Memory to fetch ahead while the tile runs, at this many bytes for each term.
  struct Ahead {
    Array from;
    double bytesPerTerm;
  };
  /// The part of `panel` that one of the `strips` tiles that will use it should fetch.
  Ahead shareOf(Array panel, int64_t terms, const Expr &strip, int64_t strips) const;

  using Left = llvm::function_ref<Lanes(int64_t row, const Expr &term)>;
  Values zeros() const;
  /// Adds the products of `terms` terms, in their order. The panel's rows are `stride` apart.
  Values multiply(Values sums, const Expr &terms, Left left, Array panel, int64_t stride,
                  llvm::ArrayRef<Ahead> ahead = {}) const;
  /// Adds what `array` holds. Its rows are `stride` apart.
  Values plus(Values sums, Array array, int64_t stride) const;
  void store(const Values &sums, Array array, int64_t stride) const;

  /// The sums of one row, as one vector.
  mlir::Value rowOf(const Values &sums, int64_t row) const;

  mlir::Type type;
  int64_t rows, vectors, lanes;

private:
  Expr positionOf(size_t sum, int64_t stride) const;

  Worker &worker;
};

/// Turns 4 or 8 vectors of four elements into four vectors of 4 or 8.
Values transposeFours(mlir::ImplicitLocOpBuilder &b, const Values &fours);

/// The position `i` of a point of the epilogue, and then guards.
using ResultMap = llvm::function_ref<Shape(const Expr &row, const Expr &columns)>;

/// Runs the epilogue of `builtin` on `rows` rows of `sums`, which are `width` apart. They have the
/// columns from `first`, a multiple of `width`, of `columns` in all.
void emitEpilogue(Worker &worker, mlir::Operation *builtin, Array sums, const Expr &rows,
                  int64_t width, const Expr &first, const Expr &columns, ResultMap map);

/// Whether it is worth a copy for each row of a tile, which then never leaves its registers.
bool hasShortEpilogue(mlir::Operation *builtin);
/// Runs it on one vector of sums, if the guards of `place` hold.
void emitEpilogue(Worker &worker, mlir::Operation *builtin, ShapeRef place, mlir::Value sums);

} // namespace tcc::cpu
