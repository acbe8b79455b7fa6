#pragma once

#include "Cuda/GraphCache.h"
#include "Cuda/StepTimer.h"
#include "Cuda/Trace.h"
#include "Executor.h"
#include "StepChecker.h"

namespace tcc::runtime {

/// Chooses how a call reaches the device: as one graph, step by step, timed or checked.
class Dispatcher {
public:
  /// `flags` are those of tcc_options.
  Dispatcher(const Device &device, const abi::Program &program, Executor &executor, uint64_t flags,
             int rank);

  void call(int64_t entry, const Frame &frame);

  tcc_call_counts counts() const;
  void setProfiling(bool on);
  /// Throws if profiling has never been on.
  const StepTimer &times() const;

private:
  bool replay(int64_t entry, const Frame &frame);
  void queueSteps(int64_t entry, const Frame &frame, StepTimer *timing = nullptr);

  const Device &device;
  const abi::Program &program;
  Executor &executor;
  Trace trace;
  std::unique_ptr<StepChecker> checker;
  std::optional<GraphCache> graphs;
  std::optional<StepTimer> timer;
  bool isProfiling = false;
  uint64_t replayedCalls = 0, directCalls = 0;
  std::vector<uint64_t> key; ///< Kept between calls, so that a call does not allocate.
};

} // namespace tcc::runtime
