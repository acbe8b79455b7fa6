// The steps of a lane run beside the other steps, which wait for one only when they must.
#pragma once

#include "plan/Plan.h"

namespace tcc::plan {

/// For an op, the last step of a lane that must end before it.
using Deadlines = llvm::DenseMap<mlir::Operation *, mlir::Operation *>;

/// Adds each plan.wait for the lane as late as is safe, and as the deadlines allow.
void insertWaits(mlir::func::FuncOp entry, Lane lane, const Deadlines &deadlines = Deadlines());

/// Puts on the branch the updates of a training step that can run beside a matmul or a convolution,
/// and waits for each before what it keeps alive would raise the peak of memory.
void branchUpdates(mlir::func::FuncOp entry, const mlir::SymbolTable &kernels);

/// Proves that no step touches the buffers of work that may still be running beside it.
mlir::LogicalResult verifyWaits(mlir::func::FuncOp entry);

} // namespace tcc::plan
