#pragma once

#include "kernel/Contraction.h"

namespace tcc::cpu {

/// How a contraction divides its sum, so that a block of the right operand stays in a core's second
/// cache. It depends on the sizes alone. It also fixes the order of the arithmetic: the terms of a
/// block are summed in turn, and then the blocks.
struct Blocking {
  explicit Blocking(const kernel::ContractionSizes &sizes);

  /// The widest panel of any instruction set.
  static constexpr int64_t columnsPerTask = 32;
  /// With more rows than this, tasks would pack the same block again.
  static constexpr int64_t mostRows = 288;
  static constexpr int64_t mostTerms = 512;
  static constexpr int64_t winogradFactors = 16;

  /// What one column takes in a block.
  int64_t depth() const { return taps * terms; }
  /// Of one batch of a packed operand, which lies as [block, panel, tap, term, column].
  Expr packedElements() const { return tapBlocks * termBlocks * depth() * paddedColumns; }

  /// The most in one block. `terms` is a multiple of 4.
  int64_t taps, terms, columns;
  int64_t tapBlocks;
  Expr termBlocks, paddedColumns;
};

} // namespace tcc::cpu
