// Reverse-mode differentiation: one sweep back over the ops, each adding to its operands'
// gradients.
#pragma once

#include "prim/Gradients.h"
#include "prim/Port.h"

namespace tcc {

/// Marks a forward entry that also computes the gradients.
inline constexpr llvm::StringLiteral jointAttribute = "prim.joint";

/// The forward entries that have no gradients yet. Throws if they cannot have any.
prim::Entries entriesToDifferentiate(mlir::ModuleOp program);
/// Those that are differentiated, and not yet partitioned.
prim::Entries jointEntriesOf(mlir::ModuleOp program);

/// The values for which PyTorch's `requires_grad` would be true.
llvm::DenseSet<mlir::Value> findActiveValues(mlir::func::FuncOp function);

/// Applies the rules of `ops`, last to first. New ops get the source line of their rule's op.
void sweepBack(llvm::ArrayRef<mlir::Operation *> ops, prim::Gradients &grads, prim::Builder &b);

/// Returns the gradient of each argument in `wanted`, and marks the function as joint.
void returnGradients(mlir::func::FuncOp function, llvm::ArrayRef<prim::Port> arguments,
                     llvm::SmallVector<prim::Port> results,
                     const llvm::DenseSet<mlir::Value> &wanted, prim::Gradients &grads);

} // namespace tcc
