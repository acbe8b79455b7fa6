#pragma once

#include "Dnn/Convolution.h"

namespace tcc::sim::dnn {

/// The simulator ranks first the engines that a careless caller would regret.
struct Engine {
  Convolution convolution;
  std::vector<cudnnBackendNumericalNote_t> notes;
  int64_t workspaceBytes = 0;
  bool builds = true;        ///< Whether an execution plan can be made of it.
  bool isRankedFirst = true; ///< Among those that are otherwise the same.
};

std::vector<Engine> rankEngines(const Convolution &convolution, cudnnBackendHeurMode_t mode);

/// What a variant pack holds.
struct Pointers {
  std::map<int64_t, uint64_t> byId;
  uint64_t workspace = 0;
};

/// Checks a call of cudnnBackendExecute, and runs and counts it or adds it to the stream's capture.
/// A graph can run it only while `plan` lives.
void submitConvolution(Device &device, CUstream stream, const Engine &engine,
                       const Pointers &pointers, const std::weak_ptr<void> &plan);

} // namespace tcc::sim::dnn
