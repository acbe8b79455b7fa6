#pragma once

#include "Communicator.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <optional>
#include <thread>

namespace tcc::runtime {

/// This rank among the others, with the stream that its collectives run on.
///
/// NCCL's kernels wait for a dead rank for ever. So a thread watches them, and aborts them once
/// none has finished within the time limit. What ran after that is garbage: whoever has waited for
/// the device must call `requireAlive` before trusting it.
class Group {
public:
  explicit Group(const tcc_group_options &options);
  Group(const Group &) = delete;
  Group &operator=(const Group &) = delete;
  ~Group();

  int rank() const { return ownRank; }
  int size() const { return rankCount; }
  const std::shared_ptr<Device> &device() const { return gpu; }
  tcc_stream stream() const { return queue->stream(); }

  /// Queues the exchange on `stream()`, within a Device::Scope.
  void start(const Exchange &exchange);
  /// The same, but it waits for the result. The memory must not be in use on another stream.
  void run(const Exchange &exchange);
  /// Combines each value on the host with those of the other ranks.
  void combine(std::span<double> values, abi::RankReduction reduction);

  /// Throws TCC_RANK_LOST, now and for good, if a collective has failed.
  void requireAlive() const;

private:
  using Clock = std::chrono::steady_clock;

  void connect(const tcc_group_options &options);
  void watch();
  // These need `mutex`.
  void retireFinished();
  void giveUp(const std::string &reason) noexcept;

  Seconds timeout;
  int ownRank = 0, rankCount = 1;
  std::shared_ptr<Device> gpu;
  std::unique_ptr<Queue> queue;
  /// Absent if this is the only rank.
  std::optional<Communicator> communicator;
  std::optional<Allocation> scratch;
  size_t scratchBytes = 0;

  std::mutex mutex;
  std::condition_variable wake;
  /// One for each collective that is not known to have finished, oldest first.
  std::deque<std::unique_ptr<Event>> running, spare;
  Clock::time_point lastProgress;
  bool isLeaving = false;
  std::string failure; ///< Set once, before `hasFailed`.
  std::atomic<bool> hasFailed = false;
  std::thread watchdog;
};

} // namespace tcc::runtime

struct tcc_group { // NOLINT(readability-identifier-naming)
  std::shared_ptr<tcc::runtime::Group> shared;
};
