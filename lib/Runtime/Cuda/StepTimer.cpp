#include "StepTimer.h"

namespace tcc::runtime {

StepTimer::StepTimer(const Device &device, const abi::Program &program)
    : device(device), program(program) {
  const Driver &cuda = device.driver();
  Device::Scope scope(device);
  for (abi::Entry entry : program.entries) {
    totals.push_back({0, std::vector<double>(entry.steps.count)});
    while (std::ssize(events) <= entry.steps.count) {
      CUevent event = nullptr;
      cuda.check(cuda.cuEventCreate(&event, CU_EVENT_DEFAULT), "create an event");
      events.push_back(device.own(event, cuda.cuEventDestroy));
    }
  }
}

void StepTimer::mark(int64_t finishedSteps, CUstream stream) {
  const Driver &cuda = device.driver();
  cuda.check(cuda.cuEventRecord(events[finishedSteps].get(), stream), "record an event");
}

void StepTimer::collect(int64_t entry, CUstream stream) {
  const Driver &cuda = device.driver();
  device.synchronize(stream);
  abi::Table<abi::Step> steps = program.entries[entry].steps;
  auto isJoined = [&](const abi::Step &step) {
    return step.kind == abi::StepKind::Matmul && program.matmuls[step.index].joined;
  };
  // Joined products are of one size, and the first step of them may have run them all.
  for (int64_t first = 0, end = 1; first < steps.count; first = end++) {
    while (end < steps.count && isJoined(steps[end]))
      ++end;
    float milliseconds = 0;
    cuda.check(cuda.eventElapsedTime(&milliseconds, events[first].get(), events[end].get()),
               "read the time of a step");
    for (int64_t step = first; step < end; ++step)
      totals[entry].seconds[step] += milliseconds / 1e3 / static_cast<double>(end - first);
  }
  ++totals[entry].calls;
}

} // namespace tcc::runtime
