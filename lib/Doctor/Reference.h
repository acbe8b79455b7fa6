#pragma once

#include "Ladder.h"

namespace tcc::selftest {

struct HostTensor {
  DType dtype;
  Sizes sizes;
  Values values;
};
using NamedTensors = std::map<std::string, HostTensor>;

/// A rung, as run on the host. Tensors have the names that `tcc run` gives them.
struct Reference {
  std::string program;
  NamedTensors weights;
  /// Of each rank, with the gradients of the outputs.
  std::vector<NamedTensors> inputs;
  /// Of rank 0.
  NamedTensors results;
  /// The least precise type that anything is computed in.
  DType coarsest = DType::F64;
};

/// In float64 throughout; or with `rounds`, rounding each operator's result as PyTorch would.
Reference runOnHost(const Rung &rung, const TrainOptions &train, bool rounds);

} // namespace tcc::selftest
