#pragma once

#include "tcc/Train/Options.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringMap.h"

namespace tcc::train {

/// Each parameter that is trained, with whether weight decay applies to it.
using Decays = llvm::StringMap<bool>;

/// Gives a step or an accumulate entry the optimizer's state, and turns its gradients into updates.
/// They are not needed before `firstBackwardOp`.
Decays addOptimizer(mlir::func::FuncOp entry, mlir::Operation *firstBackwardOp,
                    const TrainOptions &options);

} // namespace tcc::train
