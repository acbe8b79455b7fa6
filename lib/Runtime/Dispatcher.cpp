#include "Dispatcher.h"

#include "Environment.h"
#include "Failure.h"

namespace tcc::runtime {
namespace {

/// Whether the step only queues work, and the same work whenever its pointers and sizes are the
/// same. A step that reads a value on the host, as a branch or a loop does, cannot be replayed.
bool isReplayable(const abi::Step &step) {
  switch (step.kind) {
  case abi::StepKind::Launch:
  case abi::StepKind::Matmul:
  case abi::StepKind::Copy:
  case abi::StepKind::Convolution:
    return true;
  case abi::StepKind::Collective: // The group watches each one as it is queued.
  case abi::StepKind::Wait:
  case abi::StepKind::Jump:
  case abi::StepKind::Custom: // The user's function may do anything.
    break;
  }
  return false;
}

} // namespace

Dispatcher::Dispatcher(const Device &device, const abi::Program &program, Executor &executor,
                       uint64_t flags, int rank)
    : device(device), program(program), executor(executor), trace(program),
      checker(StepChecker::fromEnvironment(device, program, rank)) {
  bool replayable = !isSwitchedOn("TCC_NO_GRAPHS") && !(flags & TCC_NO_GRAPHS) && !checker;
  for (abi::Entry entry : program.entries)
    for (abi::Step step : entry.steps)
      replayable &= isReplayable(step);
  if (replayable)
    graphs.emplace(device);
}

void Dispatcher::call(int64_t entry, const Frame &frame) {
  Trace::Range range = trace.call(entry);
  Device::Scope scope(device);
  if (device.isCapturing(frame.stream)) {
    executor.requireNoLoop(entry);
    require(!checker,
            "TCC_SYNC, TCC_RECORD and TCC_COMPARE wait after each step, so the call cannot "
            "be captured in a CUDA graph; make it outside the capture");
    // cuBLASLt may set itself up in its first product, and that is no part of the caller's graph.
    Device::RelaxedCapture relaxed(device);
    queueSteps(entry, frame);
  } else if (timer && isProfiling) {
    queueSteps(entry, frame, &*timer);
    timer->collect(entry, frame.stream);
  } else if (replay(entry, frame)) {
    ++replayedCalls;
    return;
  } else {
    queueSteps(entry, frame);
  }
  ++directCalls;
}

bool Dispatcher::replay(int64_t entry, const Frame &frame) {
  if (!graphs)
    return false;
  key.assign({static_cast<uint64_t>(entry), frame.saved, frame.workspace});
  key.insert(key.end(), frame.ports.begin(), frame.ports.end());
  key.insert(key.end(), frame.sizes.symbols().begin(), frame.sizes.symbols().end());
  auto steps = [&](CUstream stream) {
    Frame captured = frame;
    captured.stream = stream;
    queueSteps(entry, captured);
  };
  return graphs->replay(key, frame.stream, std::ref(steps));
}

void Dispatcher::queueSteps(int64_t entry, const Frame &frame, StepTimer *timing) {
  if (timing)
    timing->mark(0, frame.stream);
  for (int64_t step = 0, count = program.entries[entry].steps.count; step < count;) {
    Trace::Range range = trace.step(entry, step);
    if (checker)
      checker->run(executor, entry, step, frame);
    else
      executor.run(entry, step, frame);
    int64_t next = executor.stepAfter(entry, step, frame);
    // Leaving a loop marks its steps anew, so its first step gets the time of all the trips.
    for (int64_t finished = step + 1; timing && finished <= next; ++finished)
      timing->mark(finished, frame.stream);
    step = next;
  }
}

tcc_call_counts Dispatcher::counts() const {
  return {.replayed_calls = replayedCalls,
          .direct_calls = directCalls,
          .captures = graphs ? graphs->captures() : 0,
          .failed_captures = graphs ? graphs->failedCaptures() : 0,
          .cached_graphs = graphs ? graphs->size() : 0};
}

void Dispatcher::setProfiling(bool on) {
  if (on)
    timer.emplace(device, program);
  isProfiling = on;
}

const StepTimer &Dispatcher::times() const {
  if (!timer)
    failWith(TCC_NOT_READY, "no call has been timed; call tcc_model_set_profiling first");
  return *timer;
}

} // namespace tcc::runtime
