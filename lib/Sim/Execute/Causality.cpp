#include "Execute/Causality.h"

namespace tcc::sim {
namespace {

using Counts = std::map<uint64_t, uint64_t>;

void include(Counts &counts, const Counts &others) {
  for (auto [flag, count] : others)
    counts[flag] = std::max(counts[flag], count);
}

bool reaches(const Counts &counts, uint64_t flag, uint64_t count) {
  auto found = counts.find(flag);
  return found != counts.end() && found->second >= count;
}

} // namespace

void Causality::beginBlock(const ptx::Dim3 &index) {
  blocks.push_back({.start = clock.blockStart(), .index = index});
  if (!usesFlags)
    return;
  std::ranges::fill(threads, Thread());
  acquiredByBlock.clear();
  usesFlags = false;
}

void Causality::blockBarrier() {
  if (usesFlags)
    for (const Thread &thread : threads)
      include(acquiredByBlock, thread.acquired);
}

void Causality::warpBarrier(unsigned warp, uint32_t lanes) {
  if (!usesFlags)
    return;
  Releases all;
  forEachLane(lanes,
              [&](unsigned lane) { include(all, threads[warp * kWarpSize + lane].acquired); });
  forEachLane(lanes, [&](unsigned lane) { threads[warp * kWarpSize + lane].acquired = all; });
}

void Causality::acquire(unsigned thread) {
  include(threads[thread].acquired, threads[thread].observed);
}

void Causality::release(unsigned thread) {
  usesFlags = true;
  Fence fence{.barrier = clock.lastBarrier(), .warp = thread / kWarpSize};
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    fence.meetings[lane] = clock.lastMeeting(thread, lane);
  fence.meetings[thread % kWarpSize] = clock.tick();
  Thread &own = threads[thread];
  own.fence = fence;
  own.acquiredAtFence = acquiredByBlock;
  include(own.acquiredAtFence, own.acquired);
}

void Causality::readFlag(unsigned thread, uint64_t address) {
  if (auto flag = flags.find(address); flag != flags.end()) {
    usesFlags = true;
    include(threads[thread].observed, flag->second);
  }
}

void Causality::writeFlag(unsigned thread, uint64_t address) {
  const Thread &own = threads[thread];
  if (!own.fence)
    return;
  Releases &flag = flags[address];
  include(flag, own.acquiredAtFence);
  blocks.back().releases.push_back({*own.fence, address, ++flag[address]});
}

const Causality::Block &Causality::blockAt(uint64_t time) const {
  return *std::prev(std::ranges::upper_bound(blocks, time, {}, &Block::start));
}

bool Causality::wasAcquired(uint64_t time, unsigned earlier, unsigned thread) const {
  return std::ranges::any_of(blockAt(time).releases, [&](const Release &release) {
    const Fence &fence = release.fence;
    bool isBefore = time < fence.barrier || (earlier / kWarpSize == fence.warp &&
                                             time < fence.meetings[earlier % kWarpSize]);
    return isBefore && (reaches(acquiredByBlock, release.flag, release.count) ||
                        reaches(threads[thread].acquired, release.flag, release.count));
  });
}

} // namespace tcc::sim
