// The passes that make a training step, in the order in which they run.
#pragma once

#include "tcc/Train/Options.h"

#include "mlir/Pass/PassManager.h"

namespace tcc {

/// Takes the gradient away from the parameters that match a glob.
std::unique_ptr<mlir::Pass> createFreezePass(const std::vector<std::string> &globs);

/// For `--mode=grad` on several ranks: weighs the gradient of each output that is one float, as a
/// training step does that of its loss.
std::unique_ptr<mlir::Pass>
createWeighRanksPass(const BatchWeight &choice = {},
                     const std::optional<std::vector<int64_t>> &gradOutputs = {});

/// Extends `@forward` to a joint function that also returns the gradients of output 0.
std::unique_ptr<mlir::Pass> createDifferentiateLossPass(const TrainOptions &options = {});

/// Tells partitioning how much to recompute so that the planned peak is at most `budget` bytes, or
/// the least possible if that is 0. `addRest` adds the passes from partitioning to planning.
std::unique_ptr<mlir::Pass> createFitBudgetPass(int64_t budget,
                                                std::function<void(mlir::OpPassManager &)> addRest);

/// Joins `@forward` and `@backward` into `@step`, and `@accumulate` if asked. These still return
/// the gradients, with the few scalars that the updates need.
std::unique_ptr<mlir::Pass> createBuildStepPass(const TrainOptions &options = {});

/// Keeps the ranks' state equal, and in `@backward` averages the parameters' gradients. A step has
/// its averages from the pass above.
std::unique_ptr<mlir::Pass> createReplicatePass(const ParallelOptions &options = {});

/// After fusion and scheduling, consumes each gradient in an update in place, as early as is safe.
std::unique_ptr<mlir::Pass> createUpdateParametersPass();

} // namespace tcc
