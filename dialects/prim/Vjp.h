// Reverse-mode differentiation: one sweep back over the ops, each adding to its operands'
// gradients. The rules build ordinary primitives, so the sweep applies to its own result.
#pragma once

#include "prim/Gradients.h"

namespace tcc::prim {

using OpRange = llvm::iterator_range<mlir::Block::iterator>;

/// Adds the results of `op` to `active` if a gradient can flow from them to a value that is in it.
/// As in PyTorch, that holds for floor, whose gradient is zero, and not for detach.
void propagateActivity(mlir::Operation &op, llvm::DenseSet<mlir::Value> &active);

/// The floats among `inputs`, and the results of `ops` from which a gradient can flow to them.
llvm::DenseSet<mlir::Value> findActive(OpRange ops, mlir::ValueRange inputs);

/// `output`, and the values to which its gradient can flow through `ops`.
llvm::DenseSet<mlir::Value> findReached(OpRange ops, mlir::Value output);

/// Builds the gradients of `inputs`, given the `cotangents` of `outputs`, by applying the rules of
/// `ops` from last to first. New ops get the source line of their rule's op.
///
/// Throws if a gradient reaches an op that is neither Differentiable nor ZeroGradient.
Gradients vjp(Builder &b, OpRange ops, mlir::ValueRange outputs, mlir::ValueRange cotangents,
              mlir::ValueRange inputs);

} // namespace tcc::prim
