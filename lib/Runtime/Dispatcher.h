#pragma once

#include "Cuda/Trace.h"
#include "Executor.h"
#include "StepChecker.h"
#include "StepTimer.h"

#include <optional>

namespace tcc::runtime {

/// Chooses how a call reaches the device: as one graph, step by step, timed or checked.
class Dispatcher {
public:
  /// `flags` are those of tcc_options.
  Dispatcher(Executor &executor, uint64_t flags, int rank);

  void call(int64_t entry, const Frame &frame);

  tcc_call_counts counts() const;
  void setProfiling(bool on);
  /// Throws if profiling has never been on.
  const StepTimer &times() const;

private:
  /// A run of steps that can be captured, from `begin` to before `end`.
  struct Piece {
    int64_t begin, end;
  };

  static std::vector<Piece> piecesOf(const Steps &steps);
  bool replay(int64_t entry, const Frame &frame);
  /// Returns the position to go on at.
  int64_t queueStep(int64_t entry, int64_t step, const Frame &frame);
  void queueSteps(int64_t entry, const Frame &frame, StepTimer *timing = nullptr);

  const Device &device;
  Executor &executor;
  Trace trace;
  std::unique_ptr<StepChecker> checker;
  std::vector<std::vector<Piece>> pieces; ///< For each entry. One with none is not replayed.
  std::unique_ptr<Replayer> replayer;     ///< Null if no entry is, or if the device has none.
  std::optional<StepTimer> timer;
  bool isProfiling = false;
  uint64_t replayedCalls = 0, directCalls = 0;
  std::vector<uint64_t> key; ///< Kept between calls, so that a call does not allocate.
};

} // namespace tcc::runtime
