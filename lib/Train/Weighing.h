// How much each micro-batch and each rank counts, so that together they equal one large batch.
//
// Ranks alone add up their denominators in forward, and scale the parts of the loss. Micro-batches
// cannot know the totals yet, so each part has a backward pass and accumulators of its own. Either
// way a gradient keeps the magnitude that it has for one batch, which loss scaling and float8 rely
// on.
#pragma once

#include "prim/Rewrite.h"
#include "tcc/Train/Options.h"

namespace tcc::train {

/// What to differentiate in place of the loss. Each value has its type.
struct Objectives {
  /// With accumulation, one for each set of accumulators. Else just one.
  llvm::SmallVector<mlir::Value, 1> ofSamples;
  /// With accumulation, what a step adds once, or null.
  mlir::Value regularizer;
};

/// Adds to a training step's `@forward`, and to `ports`, the state and the hidden results that
/// Names.h lists.
Objectives weighLoss(mlir::func::FuncOp function, Ports &ports, mlir::Value loss,
                     const TrainOptions &options);

} // namespace tcc::train
