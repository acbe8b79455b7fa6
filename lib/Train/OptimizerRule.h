// An optimizer as a function over primitives:
// (parameter, gradient, state, hyperparameters) -> (parameter, state).
#pragma once

#include "prim/Tensor.h"
#include "tcc/Train/Options.h"

#include "llvm/ADT/StringMap.h"

#include <functional>

namespace tcc::train {

/// A parameter, and what the optimizer keeps for it.
struct Weights {
  prim::Tensor parameter;
  llvm::SmallVector<prim::Tensor, 2> state;
};

struct Hyperparameter {
  std::string name;
  /// What it starts from, unless the options say otherwise.
  double initial = 0;
};

/// What the updates of all parameters share.
struct Hyperparameters {
  /// f64 scalars.
  llvm::StringMap<prim::Tensor> byName;
  /// The number of this step, from 1, as an f64 scalar.
  prim::Tensor step;
};

/// Skipped steps, accumulation, clipping, master weights and sharding all happen around a rule.
struct OptimizerRule {
  llvm::SmallVector<Hyperparameter> hyperparameters;
  /// The names of the tensors that it keeps for each parameter. They start from zero.
  llvm::SmallVector<llvm::StringRef, 2> state;
  /// The tensors have one shape and one type, f32 or f64.
  std::function<Weights(const Weights &before, prim::Tensor gradient, const Hyperparameters &,
                        bool decays)>
      update;
};

/// That of torch.optim.AdamW or torch.optim.SGD.
OptimizerRule builtInRule(const TrainOptions &options);

} // namespace tcc::train
