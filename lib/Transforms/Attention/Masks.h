// Takes the masks and biases of attention apart.
//
// False and -inf hide a score. A low number such as -1e9 does not, since a large enough product
// outweighs it. It hides one only if no finite product could, and the row has a score without it.
#pragma once

#include "tcc/Analysis/Choices.h"
#include "tcc/Analysis/Formulas.h"

namespace tcc {

/// While no scaled product exceeds a bound, a score has a weight of exactly 0 if its bias lies more
/// than `boundsInGap * bound + underflowGap` below another in its row. Either product may be off by
/// the bound, and rounding its sum with the bias may double that.
inline constexpr double boundsInGap = 4.5, underflowGap = 128;
/// Such a gap for all finite products. With a scale under 1/2, finfo.min of bf16 is beyond it.
double gapBeyondAnyProduct(prim::Tensor query, double scale);

/// A bias as masks and a remainder, all with its sizes.
struct SplitBias {
  /// A score counts where all of these hold.
  llvm::SmallVector<prim::Tensor> conditions;
  /// Null if it is zero.
  prim::Tensor rest;
};

/// What it builds it reuses, so the builder's place must only move forward within a function.
class Masks {
public:
  /// Tensors with the sizes of `mask` whose conjunction it is. None is known to be all true.
  llvm::SmallVector<prim::Tensor> conditionsOf(prim::Tensor mask);
  /// Treats the numbers up to `highestFill` as masks.
  SplitBias split(prim::Tensor bias, double highestFill = -std::numeric_limits<double>::infinity());
  /// `bias` as conditions alone, if it is 0 or below `-gap`, and each row has a 0 that passes the
  /// `others` and the diagonal.
  std::optional<SplitBias> asMasks(prim::Tensor bias, double gap,
                                   llvm::ArrayRef<prim::Tensor> others,
                                   const std::optional<Expr> &diagonal, ShapeRef scores);

  /// The d for which a condition of [B, H, M, N] is `key <= query + d`.
  std::optional<Expr> diagonalOf(prim::Tensor condition, ShapeRef scores);
  /// Whether each row provably has a key that passes all the conditions and the diagonal.
  bool leavesEachRowAKey(llvm::ArrayRef<prim::Tensor> conditions,
                         const std::optional<Expr> &diagonal, ShapeRef scores);

  Formulas formulas;
  Choices choices;

private:
  llvm::SmallVector<prim::Tensor> conditionsOf(prim::Tensor mask, bool negated, int &steps);
  SplitBias split(prim::Tensor bias, double highestFill, int &steps);
};

/// The conjunction without its repeats, or null if there are no conditions.
prim::Tensor allOf(llvm::ArrayRef<prim::Tensor> conditions);

/// How large the masks in `bias` can be; infinite if it reads data that may hold anything. What
/// the model computes, or looks up in a parameter, counts as 1, as the scores do. With
/// `trustLearned`, so does any argument that takes a gradient.
double magnitudeOf(mlir::Value bias, bool trustLearned = false);

} // namespace tcc
