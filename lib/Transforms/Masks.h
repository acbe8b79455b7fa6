// Takes the masks and biases of attention apart.
//
// A *hard* mask hides a score with -inf. A *soft* one uses a low number, such as finfo.min or -1e9.
// Softmax gives that score no weight either, unless the whole row is low: then every key counts.
#pragma once

#include "Choices.h"
#include "Formulas.h"

namespace tcc {

/// A score this far below another in its row has no weight. It is just short of f16's finfo.min,
/// and takes the products of one query with the keys to lie closer together than that.
inline constexpr double negligibleGap = 6e4;

/// A bias as masks and a remainder, all with its sizes.
struct SplitBias {
  /// A score counts where all of these hold.
  llvm::SmallVector<prim::Tensor> conditions;
  /// Null if it is zero.
  prim::Tensor rest;
  /// The highest number that hides a score.
  double fill = -std::numeric_limits<double>::infinity();
};

/// What it builds it reuses, so the builder's place must only move forward within a function.
class Masks {
public:
  /// Tensors with the sizes of `mask` whose conjunction it is. None is known to be all true.
  llvm::SmallVector<prim::Tensor> conditionsOf(prim::Tensor mask);
  /// Treats the numbers up to `highestFill` as masks.
  SplitBias split(prim::Tensor bias, double highestFill);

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
