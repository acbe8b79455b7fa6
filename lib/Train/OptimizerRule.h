// An optimizer as a function over primitives:
// (parameter, gradient, state, hyperparameters) -> (parameter, state).
#pragma once

#include "prim/Port.h"
#include "prim/Tensor.h"
#include "tcc/Train/Options.h"

#include "llvm/ADT/StringMap.h"

#include <functional>
#include <memory>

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

/// What an update reads beside its parameter's tensors.
struct Hyperparameters {
  /// f64 scalars, the rules' shared state, and what is gathered for them.
  llvm::StringMap<prim::Tensor> byName;
  /// The number of this step, from 1, as an f64 scalar.
  prim::Tensor step;
  /// The parameter's own state for prim.random, if the rule draws.
  prim::Tensor random;
};

/// A tensor that a rule keeps. It starts from zero.
struct StateKind {
  std::string name;
  /// Without these, it has those of the parameter.
  std::optional<Shape> sizes;
  std::optional<DType> dtype;
  /// Whether it may be kept in 8 bits.
  bool isMoment = true;
};

/// Skipped steps, accumulation, clipping, master weights and sharding all happen around a rule.
struct OptimizerRule {
  /// Tells it from the other rules of a step.
  std::string suffix;
  llvm::SmallVector<Hyperparameter> hyperparameters;
  /// What it keeps for each parameter.
  llvm::SmallVector<StateKind, 2> state;
  /// It takes f32 in place of f16 and bf16.
  std::function<Weights(const Weights &before, prim::Tensor gradient, const Hyperparameters &,
                        bool decays)>
      update;
  /// If so, `update` also takes a flat shard of each tensor.
  bool isElementwise = true;
  /// How many draws of prim.random `update` makes, numbered from 0.
  int64_t draws = 0;
  /// The line of an assertion that `update` makes.
  mlir::LocationAttr failsAt;
  /// Scalars that it keeps once for all its parameters, and their values after a step.
  llvm::SmallVector<StateKind, 0> shared;
  std::function<llvm::SmallVector<prim::Tensor>(const Hyperparameters &)> advance;
};

/// That of torch.optim.AdamW or torch.optim.SGD. `rate` names its learning rate.
OptimizerRule builtInRule(const TrainOptions &options, const std::string &rate = "lr");

/// The rule of each parameter of an entry that may be trained.
using RulesByParameter = llvm::StringMap<std::shared_ptr<const OptimizerRule>>;
RulesByParameter chooseRules(mlir::func::FuncOp entry, const TrainOptions &options);

/// For each parameter that a glob of --lr matches, the number of the last such glob, from 1.
llvm::StringMap<size_t> groupsByRate(llvm::ArrayRef<prim::Port> arguments,
                                     const TrainOptions &options);

} // namespace tcc::train
