#pragma once

#include "Execute/Lanes.h"
#include "Range.h"

namespace tcc::sim {

/// The order that barriers give to the accesses of a block's threads. Time advances at each
/// barrier, and never repeats within a launch.
class BlockClock {
public:
  explicit BlockClock(unsigned threads) : warpBarriers(alignUp(threads, kWarpSize) / kWarpSize) {}

  uint64_t now() const { return time; }
  uint64_t blockStart() const { return start; }
  uint64_t lastBarrier() const { return barrier; }
  /// The last warp barrier that all lanes took part in.
  uint64_t lastWarpBarrier(unsigned warp) const { return warpBarriers[warp]; }
  /// The last warp barrier at which `thread` met that lane.
  uint64_t lastMeeting(unsigned thread, unsigned lane) const {
    return std::max(warpBarriers[thread / kWarpSize],
                    partialBarriers.empty() ? 0 : partialBarriers[thread][lane]);
  }

  uint64_t tick() { return ++time; }
  void beginBlock() { start = barrier = tick(); }
  void blockBarrier() { barrier = tick(); }
  void warpBarrier(unsigned warp, uint32_t lanes) {
    tick();
    if (lanes == kAllLanes) {
      warpBarriers[warp] = time;
      return;
    }
    partialBarriers.resize(warpBarriers.size() * kWarpSize);
    forEachLane(lanes, [&](unsigned lane) {
      forEachLane(lanes,
                  [&](unsigned other) { partialBarriers[warp * kWarpSize + lane][other] = time; });
    });
  }

private:
  uint64_t time = 0;
  uint64_t start = 0;
  uint64_t barrier = 0;
  std::vector<uint64_t> warpBarriers;
  std::vector<std::array<uint64_t, kWarpSize>> partialBarriers; ///< By thread, then by lane.
};

} // namespace tcc::sim
