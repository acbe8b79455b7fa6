#include "Dispatcher.h"

#include "Failure.h"
#include "tcc/Runtime/Environment.h"

namespace tcc::runtime {

Dispatcher::Dispatcher(Executor &executor, uint64_t flags, int rank)
    : device(executor.device()), executor(executor), trace(executor),
      checker(StepChecker::fromEnvironment(executor, rank)) {
  bool mayReplay = !isSwitchedOn("TCC_NO_GRAPHS") && !(flags & TCC_NO_GRAPHS) && !checker;
  for (int64_t entry = 0; entry < executor.program().entries.count; ++entry)
    pieces.push_back(mayReplay ? piecesOf(executor.stepsOf(entry)) : std::vector<Piece>());
  if (!std::ranges::all_of(pieces, &std::vector<Piece>::empty)) {
    Device::Scope scope(device);
    replayer = device.createReplayer();
  }
}

// No collective is in a graph. NCCL would then need all ranks to capture the same calls, which
// depends on each one's pointers and sizes, and the group could not watch it.
std::vector<Dispatcher::Piece> Dispatcher::piecesOf(const Steps &steps) {
  std::vector<Piece> found;
  for (int64_t begin = 0, end = 0; begin <= std::ssize(steps); begin = ++end) {
    while (end < std::ssize(steps) && steps[end]->canCapture())
      ++end;
    if (end - begin > 1 || end - begin == std::ssize(steps))
      found.push_back({begin, end});
  }
  return found;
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
  if (!replayer || pieces[entry].empty())
    return false;
  key.assign({static_cast<uint64_t>(entry), frame.saved, frame.workspace});
  key.insert(key.end(), frame.ports.begin(), frame.ports.end());
  key.insert(key.end(), frame.sizes.symbols().begin(), frame.sizes.symbols().end());
  const std::vector<Piece> &own = pieces[entry];
  auto queuePiece = [&](size_t piece, tcc_stream stream) {
    Frame captured = frame;
    captured.stream = stream;
    for (int64_t step = own[piece].begin; step < own[piece].end; ++step)
      queueStep(entry, step, captured);
  };
  if (!replayer->find(key, own.size(), std::ref(queuePiece)))
    return false;

  for (int64_t step = 0; step < std::ssize(executor.stepsOf(entry));) {
    auto piece = std::ranges::lower_bound(own, step, {}, &Piece::begin);
    if (piece == own.end() || piece->begin != step) {
      step = queueStep(entry, step, frame);
      continue;
    }
    replayer->launch(piece - own.begin(), frame.stream);
    step = piece->end;
  }
  return true;
}

int64_t Dispatcher::queueStep(int64_t entry, int64_t step, const Frame &frame) {
  Trace::Range range = trace.step(entry, step);
  if (checker)
    checker->run(entry, step, frame);
  else
    executor.run(entry, step, frame);
  int64_t target = executor.stepsOf(entry)[step]->jumpTarget(frame);
  return target == abi::none ? step + 1 : target;
}

void Dispatcher::queueSteps(int64_t entry, const Frame &frame, StepTimer *timing) {
  if (timing)
    timing->mark(0, frame.stream);
  Frame own = frame;
  own.isSerial = timing || checker;
  for (int64_t step = 0; step < std::ssize(executor.stepsOf(entry));) {
    int64_t next = queueStep(entry, step, own);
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
