#pragma once

#include "Executor.h"

#include <vector>

namespace tcc::runtime {

/// Sums the time of each step over calls, from events between the steps.
class StepTimer {
public:
  struct Totals {
    uint64_t calls = 0;
    std::vector<double> seconds; ///< Of each step.
  };

  explicit StepTimer(const Executor &executor);

  /// Marks the point after `finishedSteps` of a call's steps, within a Device::Scope.
  void mark(int64_t finishedSteps, tcc_stream stream);
  /// Waits for the call that was just marked, and adds its times.
  void collect(int64_t entry, tcc_stream stream);

  const Totals &totalsOf(int64_t entry) const { return totals[entry]; }

private:
  const Executor &executor;
  std::vector<std::unique_ptr<Event>> events;
  std::vector<Totals> totals;
};

} // namespace tcc::runtime
