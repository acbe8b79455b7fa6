#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tcc {

enum class Optimizer : uint8_t { AdamW, Sgd };

/// How the moments are kept.
enum class StateType : uint8_t { OfParameter, F32, EightBits };

struct ParallelOptions {
  /// Each rank has the whole model and a batch of its own.
  bool isOn = false;
  /// Each rank keeps, and updates, only a shard of the optimizer's state.
  bool shardsOptimizer = false;
  /// Each rank also keeps only a shard of the parameters, and gathers one when it needs it.
  bool shardsParameters = false;
  /// The memory is planned for this many ranks, and fewer are refused.
  int64_t fewestRanks = 1;
  /// Gradients wait for others until this much can be sent. DistributedDataParallel has the same.
  int64_t bucketBytes = 25 << 20;
};

/// What weighs a micro-batch or a rank.
struct BatchWeight {
  enum class Kind : uint8_t {
    /// Each mean has its own denominator, but micro-batches take only one that depends on data.
    Inferred,
    Each,
    /// The denominator with this number, from 1, weighs the whole loss.
    Numbered,
    Equal,
    Sum,
  };
  Kind kind = Kind::Inferred;
  int64_t number = 0;
};

struct TrainOptions {
  /// It applies if the program has no traced optimizer.
  Optimizer optimizer = Optimizer::AdamW;
  /// The user has named it, so the importer leaves out the optimizer of the file.
  bool replacesOptimizer = false;
  /// What the hyper-parameters start from, where not the optimizer's own value. Giving "momentum",
  /// "clip_norm" or "ema_decay" is what compiles that feature in.
  std::map<std::string, double> hyperparameters;
  /// The parameters of groups 1, 2 and so on, which have learning rates of their own.
  std::vector<std::string> rateGlobs;
  bool nesterov = false;
  /// Globs of parameters without weight decay.
  std::vector<std::string> noDecay;
  /// Adds the entry point `accumulate`.
  bool accumulate = false;
  BatchWeight batchWeight;
  StateType stateType = StateType::OfParameter;
  /// Rounds what it writes to bf16 parameters and moments at random.
  bool roundsStochastically = false;
  /// Updates an f32 copy of each f16 and bf16 parameter.
  bool masterWeights = false;
  /// What dynamic loss scaling starts from; 0 turns it off. It is on for f16 with master weights.
  std::optional<double> lossScale;
  /// The outputs to return beside the loss.
  std::vector<int64_t> keepOutputs;
  ParallelOptions parallel;

  /// If not, a traced optimizer rounds wherever it does in PyTorch.
  bool updatesInF32() const {
    return masterWeights || roundsStochastically || stateType != StateType::OfParameter;
  }
};

} // namespace tcc
