#include "Dispatcher.h"

#include "Failure.h"
#include "tcc/Runtime/Environment.h"

namespace tcc::runtime {

Dispatcher::Dispatcher(Executor &executor, uint64_t flags, int rank)
    : device(executor.device()), executor(executor), trace(executor),
      checker(StepChecker::fromEnvironment(executor, rank)) {
  bool mayReplay = !isSwitchedOn("TCC_NO_GRAPHS") && !(flags & TCC_NO_GRAPHS) && !checker;
  for (int64_t entry = 0; entry < executor.program().entries.count; ++entry)
    isReplayable.push_back(mayReplay &&
                           std::ranges::all_of(executor.stepsOf(entry), &Step::canCapture));
  if (std::ranges::count(isReplayable, true) > 0) {
    Device::Scope scope(device);
    replayer = device.createReplayer();
  }
}

void Dispatcher::call(int64_t entry, const Frame &frame) {
  Trace::Range range = trace.call(entry);
  Device::Scope scope(device);
  if (device.isCapturing(frame.stream)) {
    executor.requireNoLoop(entry);
    require(!checker,
            "TCC_SYNC, TCC_RECORD and TCC_COMPARE wait after each step, so the call cannot "
            "be captured in a CUDA graph; make it outside the capture");
    // cuBLASLt may set itself up in its first matmul, and that is no part of the caller's graph.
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
  if (!replayer || !isReplayable[entry])
    return false;
  key.assign({static_cast<uint64_t>(entry), frame.saved, frame.workspace});
  key.insert(key.end(), frame.ports.begin(), frame.ports.end());
  key.insert(key.end(), frame.sizes.symbols().begin(), frame.sizes.symbols().end());
  auto steps = [&](tcc_stream stream) {
    Frame captured = frame;
    captured.stream = stream;
    queueSteps(entry, captured);
  };
  return replayer->replay(key, frame.stream, std::ref(steps));
}

void Dispatcher::queueSteps(int64_t entry, const Frame &frame, StepTimer *timing) {
  if (timing)
    timing->mark(0, frame.stream);
  const Steps &steps = executor.stepsOf(entry);
  for (int64_t step = 0; step < std::ssize(steps);) {
    Trace::Range range = trace.step(entry, step);
    if (checker)
      checker->run(entry, step, frame);
    else
      executor.run(entry, step, frame);
    int64_t target = steps[step]->jumpTarget(frame);
    int64_t next = target == abi::none ? step + 1 : target;
    // Leaving a loop marks its steps anew, so its first step gets the time of all the iterations.
    for (int64_t finished = step + 1; timing && finished <= next; ++finished)
      timing->mark(finished, frame.stream);
    step = next;
  }
}

tcc_call_counts Dispatcher::counts() const {
  tcc_call_counts counts = replayer ? replayer->counts() : tcc_call_counts{};
  counts.replayed_calls = replayedCalls;
  counts.direct_calls = directCalls;
  return counts;
}

void Dispatcher::setProfiling(bool on) {
  if (on)
    timer.emplace(executor);
  isProfiling = on;
}

const StepTimer &Dispatcher::times() const {
  if (!timer)
    failWith(TCC_NOT_READY, "no call has been timed; call tcc_model_set_profiling first");
  return *timer;
}

} // namespace tcc::runtime
