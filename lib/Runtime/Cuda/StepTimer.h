#pragma once

#include "Device.h"
#include "tcc/Runtime/Abi.h"

#include <vector>

namespace tcc::runtime {

/// Sums the time of each step over calls, from events between the steps.
class StepTimer {
public:
  struct Totals {
    uint64_t calls = 0;
    std::vector<double> seconds; ///< Of each step.
  };

  StepTimer(const Device &device, const abi::Program &program);

  /// Marks the point after `finishedSteps` of a call's steps. The context must be current.
  void mark(int64_t finishedSteps, CUstream stream);
  /// Waits for the call that was just marked, and adds its times.
  void collect(int64_t entry, CUstream stream);

  const Totals &totalsOf(int64_t entry) const { return totals[entry]; }

private:
  const Device &device;
  const abi::Program &program;
  std::vector<Device::Owned<CUevent>> events;
  std::vector<Totals> totals;
};

} // namespace tcc::runtime
