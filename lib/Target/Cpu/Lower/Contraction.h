#pragma once

#include "kernel/Contraction.h"
#include "tcc/Analysis/Layout.h"
#include "tcc/Fusion/CallBuilder.h"

namespace tcc::cpu {

/// Where an operand of a call lies. Throws tcc::Error unless strides describe that.
StridedLayout layoutOf(mlir::Value operand);
Expr positionIn(const StridedLayout &layout, ShapeRef index);

/// Whether `stored` is state that only the caller can change, in a program for inference.
bool isFixedWeight(mlir::Value stored);

/// A kernel.contraction to be written, which has the fields of that op.
struct Contraction {
  const Expr batch = Expr::symbol(kernel::batchVariable), row = Expr::symbol(kernel::rowVariable),
             column = Expr::symbol(kernel::columnVariable), tap = Expr::symbol(kernel::tapVariable),
             term = Expr::symbol(kernel::termVariable);

  /// Stored values. `bias` has one element for each column, and `sum` lies as the result does.
  mlir::Value lhs, rhs, ends, bias, sum;
  Shape sizes, lhsMap, rhsMap, resultMap;
  /// By default, as in `sizes`.
  std::optional<Expr> rows, depth;
  Expr segments, divided;
  bool isDepthwise = false;
  /// The right operand repeats elements of its buffer, so a packed copy would be much larger.
  bool repeatsRhs = false;

  /// Writes the steps that take the place of `call`.
  void write(mlir::Operation *call, fusion::CallBuilder &b) const;
  /// The same by Winograd's algorithm, for a 3 by 3 convolution. The sizes are [N, H, W, channels].
  void writeWinograd(mlir::Operation *call, fusion::CallBuilder &b, ShapeRef input,
                     ShapeRef output) const;
};

} // namespace tcc::cpu
