// What the passes that differentiate a whole entry share. The sweep itself is in prim/Vjp.h.
#pragma once

#include "prim/Port.h"
#include "prim/Vjp.h"

namespace tcc {

/// The forward entries that have no gradients yet. Throws if they cannot have any.
prim::Entries entriesToDifferentiate(mlir::ModuleOp program);
/// Those that are differentiated, and not yet partitioned.
prim::Entries jointEntriesOf(mlir::ModuleOp program);

/// The arguments whose ports ask for a gradient.
llvm::SmallVector<mlir::Value> argumentsWithGradients(mlir::func::FuncOp function);
/// The values for which PyTorch's `requires_grad` would be true.
llvm::DenseSet<mlir::Value> findActiveValues(mlir::func::FuncOp function);

/// Returns the gradient of each argument in `wanted`, which makes the function a joint one.
void returnGradients(mlir::func::FuncOp function, llvm::ArrayRef<prim::Port> arguments,
                     llvm::SmallVector<prim::Port> results,
                     const llvm::DenseSet<mlir::Value> &wanted, prim::Gradients &grads);

} // namespace tcc
