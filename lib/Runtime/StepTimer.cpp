#include "StepTimer.h"

namespace tcc::runtime {

StepTimer::StepTimer(const Executor &executor) : executor(executor) {
  Device::Scope scope(executor.device());
  for (abi::Entry entry : executor.program().entries) {
    totals.push_back({0, std::vector<double>(entry.steps.count)});
    while (std::ssize(events) <= entry.steps.count)
      events.push_back(executor.device().createEvent(Event::Use::Timing));
  }
}

void StepTimer::mark(int64_t finishedSteps, tcc_stream stream) {
  events[finishedSteps]->record(stream);
}

void StepTimer::collect(int64_t entry, tcc_stream stream) {
  executor.device().synchronize(stream);
  const Steps &steps = executor.stepsOf(entry);
  // Batched steps are of one size, and the first of them may have run them all.
  for (size_t first = 0, end = 1; first < steps.size(); first = end++) {
    while (end < steps.size() && steps[end]->isBatchedWithPrevious())
      ++end;
    double seconds = events[end]->secondsSince(*events[first]);
    for (size_t step = first; step < end; ++step)
      totals[entry].seconds[step] += seconds / static_cast<double>(end - first);
  }
  ++totals[entry].calls;
}

} // namespace tcc::runtime
