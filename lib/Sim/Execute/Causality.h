#pragma once

#include "Execute/BlockClock.h"

#include <map>
#include <unordered_map>

namespace tcc::sim {

/// Which earlier accesses of a launch are ordered before what a thread does now.
///
/// Within a block, barriers order them. Between blocks it takes PTX's release and acquire patterns:
/// one thread runs a fence and then writes a flag, and another reads that flag and then runs a
/// fence, both with strong accesses. Barriers extend the order on either side, and so do further
/// flags.
class Causality {
public:
  Causality(BlockClock &clock, unsigned threads) : clock(clock), threads(threads) {}

  /// These three follow the clock's own.
  void beginBlock(const ptx::Dim3 &index);
  void blockBarrier();
  void warpBarrier(unsigned warp, uint32_t lanes);

  void acquire(unsigned thread);
  void release(unsigned thread);
  void readFlag(unsigned thread, uint64_t address);
  void writeFlag(unsigned thread, uint64_t address);

  /// Whether what `earlier`, a thread of any block, did at `time` is ordered before `thread`.
  bool precedes(uint64_t time, unsigned earlier, unsigned thread) const {
    if (time >= clock.blockStart() && (earlier == thread || time < clock.lastBarrier() ||
                                       (earlier / kWarpSize == thread / kWarpSize &&
                                        time < clock.lastMeeting(thread, earlier % kWarpSize))))
      return true;
    return usesFlags && wasAcquired(time, earlier, thread);
  }

  const ptx::Dim3 &blockRunningAt(uint64_t time) const { return blockAt(time).index; }

private:
  /// For each flag's address, how many of its releases.
  using Releases = std::map<uint64_t, uint64_t>;

  /// What was ordered before a thread's fence, within its block.
  struct Fence {
    uint64_t barrier;
    unsigned warp;
    std::array<uint64_t, kWarpSize> meetings;
  };

  struct Release {
    Fence fence;
    uint64_t flag;
    uint64_t count; ///< Of the flag's releases, with this one.
  };

  struct Block {
    uint64_t start;
    ptx::Dim3 index;
    std::vector<Release> releases;
  };

  struct Thread {
    Releases observed;
    Releases acquired;
    std::optional<Fence> fence;
    Releases acquiredAtFence;
  };

  const Block &blockAt(uint64_t time) const;
  bool wasAcquired(uint64_t time, unsigned earlier, unsigned thread) const;

  BlockClock &clock;
  std::vector<Block> blocks;
  std::unordered_map<uint64_t, Releases> flags; ///< What a reader of each observes.
  std::vector<Thread> threads;
  Releases acquiredByBlock;
  bool usesFlags = false; ///< The last two are empty unless this is set.
};

} // namespace tcc::sim
