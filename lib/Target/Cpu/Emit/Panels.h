#pragma once

#include "Cpu/Blocking.h"
#include "Tile.h"

namespace tcc::cpu {

/// Values of the variables of a kernel.contraction.
struct Place {
  Expr batch, row, column, tap, term, start, length;

  Expr operator()(const Expr &map) const;
  Shape operator()(ShapeRef maps) const;
};

/// How far a position moves for each step of a variable, if that is the same everywhere.
std::optional<Expr> strideAlong(const Expr &position, llvm::StringRef variable);

/// The part of a sum that one block has.
struct SumBlock {
  /// `depth` is the number of terms in the batch.
  SumBlock(Worker &worker, const Blocking &blocking, const Expr &allTaps, const Expr &depth,
           const Expr &termBlocks, const Expr &number);

  Expr firstTap, taps, firstTerm, terms;
};

/// Copies blocks of a contraction's right operand into panels, as [panel, tap, term, column].
class Packer {
public:
  Packer(Worker &worker, Array source, ShapeRef map, const kernel::ContractionSizes &sizes,
         int64_t width);

  /// Of the batch of `place`.
  void pack(const Place &place, const SumBlock &block, const Expr &firstPanel, const Expr &panels,
            Array to) const;
  /// Asks for some of the cache lines that one panel of a block will be packed from.
  void prefetch(Place place, const Expr &firstTerm, const Expr &panel, const Expr &firstLine,
                int64_t lines) const;
  bool canPrefetch() const { return sizes.taps == 1 && (alongColumns == 1 || alongTerms == 1); }

private:
  void store(mlir::Value elements, Array to, const Expr &index, int64_t lanes) const;
  void transposePanel(Place place, const SumBlock &block, const Expr &firstColumn, Array to) const;

  Worker &worker;
  Array source;
  ShapeRef map;
  kernel::ContractionSizes sizes;
  Blocking blocking;
  int64_t width;
  std::optional<Expr> alongColumns, alongTerms;
};

} // namespace tcc::cpu
