#pragma once

#include "Execute/Fibers.h"
#include "Execute/Warp.h"

#include <span>

namespace tcc::sim {

/// Runs the threads of a block that wait for each other, each on a fiber. A thread runs until it
/// ends or has to wait; when none can run, they must all be at one barrier.
class Scheduler {
public:
  /// Hears of each meeting before its threads run on.
  class Observer {
  public:
    virtual ~Observer() = default;
    virtual void warpMet(unsigned warp, uint32_t lanes, const Site &site) = 0;
    virtual void blockMet() = 0;
  };

  Scheduler(FiberPool &pool, Observer &observer, std::vector<ThreadState *> threads);

  void runBlock(KernelEntry entry, std::span<const unsigned> order);

  /// Called by a running thread. Both return its result.
  uint64_t meetWarp(unsigned thread, const Meeting &meeting);
  uint64_t meetBlock(unsigned thread, const Meeting &meeting);

private:
  struct Warp {
    uint32_t present = 0;
    uint32_t exited = 0;
    uint32_t waiting = 0; ///< For other lanes, not for the block.
  };

  void run(KernelEntry entry, unsigned thread);
  void refuseStuckWarps() const;
  void releaseBarrier(std::span<const unsigned> order);
  std::string describeWait(unsigned thread) const;

  FiberPool &pool;
  Observer &observer;
  std::vector<ThreadState *> threads;
  std::vector<std::unique_ptr<Fiber>> fibers; ///< Of the threads that have begun and not ended.
  std::vector<Meeting> meetings;
  std::vector<Warp> warps;
  std::vector<unsigned> ready; ///< A stack, so that a warp gets ahead and frees its fibers early.
};

} // namespace tcc::sim
