// Tensors of whole numbers that depend on no input, as expressions of their coordinates.
//
// Position ids and masks are such tensors. A formula costs the same at any length, and holds for
// sizes that are known only at run time. A bool is 0 or 1, and a float has a formula only while
// its type holds every value exactly.
#pragma once

#include "prim/Tensor.h"

namespace tcc {

/// The symbols that a formula of a tensor with these sizes is written in.
Index coordinatesOf(ShapeRef sizes);
/// Whether `e` varies with `coordinate`, which is one of those symbols or the constant 0.
bool variesWith(const Expr &e, const Expr &coordinate);
/// A formula's value at `index`.
Expr valueAt(const Expr &formula, llvm::ArrayRef<Expr> index);

/// start + the sum of steps[d] * coordinate d.
struct Progression {
  Expr start;
  Shape steps;
};
std::optional<Progression> asProgression(const Expr &formula, ShapeRef sizes);

/// Serves while no op is erased unannounced.
class Formulas {
public:
  /// Recurses into operands that it has not seen, so a pass should ask about ops in their order.
  std::optional<Expr> of(mlir::Value value);
  /// For a value that is about to be erased.
  void forget(mlir::Value value) { known.erase(value); }

private:
  std::optional<Expr> derive(mlir::Operation *op);

  llvm::DenseMap<mlir::Value, std::optional<Expr>> known;
};

} // namespace tcc
