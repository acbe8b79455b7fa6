// What a training step does to one parameter: the optimizer's rule, and all that surrounds it.
// These functions use the entry point's scalars, and are the bodies of UpdateFunctions.
#pragma once

#include "OptimizerRule.h"

#include <optional>

namespace tcc::train {

/// The f64 factors of what has been accumulated, and of a new gradient. A null one is 1.
struct Factors {
  prim::Tensor kept, added;
};

/// The scalars of a call.
struct StepScalars {
  /// Bools: whether the batch counts, and whether the parameters change.
  prim::Tensor usable, applies;
  /// Undoes loss scaling, and clips. Null if there is neither.
  prim::Tensor gradientScale;
  Hyperparameters hyperparameters;
};

/// Which tensors an update changes. They are the parameter, the rule's state, and then whichever it
/// has of the master weight, the moving average and the accumulator.
struct UpdateForm {
  bool decays = true;
  bool hasMaster = false, hasAverage = false;
  /// Each of the rule's moments is two tensors, the codes and the scales of BlockCodes.
  bool hasBlockCodes = false;
  bool roundsStochastically = false;
  /// Present if there is an accumulator.
  std::optional<Factors> factors;
  /// Present if all but the parameter are this rank's shard: the fewest ranks that there may be.
  std::optional<int64_t> fewestRanks;
};

/// An update makes at most so many draws.
inline constexpr int64_t drawsPerUpdate = 1024;

/// `random` is a state for prim.random, and may be null if nothing draws.
llvm::SmallVector<prim::Tensor> updateParameter(const OptimizerRule &rule, const UpdateForm &form,
                                                const StepScalars &scalars, prim::Tensor gradient,
                                                llvm::ArrayRef<prim::Tensor> state,
                                                prim::Tensor random = {});

/// An accumulator after a micro-batch, and after a step.
prim::Tensor accumulateGradient(prim::Tensor accumulator, prim::Tensor gradient,
                                const Factors &factors, const StepScalars &scalars);
prim::Tensor clearAccumulator(prim::Tensor accumulator, const StepScalars &scalars);

} // namespace tcc::train
