#include "Execute/SharedMemory.h"

#include <cstring>

namespace tcc::sim {
namespace {

/// A power of two that divides the offset and the size of every valid access.
uint64_t narrowestAccess(std::span<const Site> sites, const ptx::Segment &segment) {
  uint64_t bits = kWidestAccess;
  for (const Site &site : sites)
    if (site.space == ptx::Space::Shared || site.space == ptx::Space::Generic)
      bits |= site.usedBytes == (1U << site.bytes) - 1 ? site.bytes : 1;
  for (const ptx::Segment::Slot &slot : segment.slots)
    bits |= slot.offset | slot.range.begin;
  return bits & -bits;
}

} // namespace

SharedMemory::SharedMemory(ptx::Segment variables, std::span<const Site> sites,
                           const BlockClock &clock)
    : segment(std::move(variables)), contents(segment.bytes + kWidestAccess),
      unitShift(std::countr_zero(narrowestAccess(sites, segment))),
      histories(segment.bytes >> unitShift), clock(clock) {}

SharedMemory::Visit SharedMemory::concurrentPart(Visit visit, unsigned thread) const {
  if (visit.time < clock.lastBarrier())
    return {};
  if (visit.warp != thread / kWarpSize)
    return visit;
  visit.lanes &= ~laneBit(thread);
  if (visit.time != clock.now()) {
    forEachLane(visit.lanes, [&](unsigned lane) {
      if (visit.time < clock.lastMeeting(thread, lane))
        visit.lanes &= ~laneBit(lane);
    });
  }
  return visit;
}

void SharedMemory::refuseIfConcurrent(const Visit &visit, unsigned thread) const {
  Visit concurrent = concurrentPart(visit, thread);
  if (concurrent.lanes == 0)
    return;
  std::string who = concurrent.warp == Visit::kSeveralWarps
                        ? "other threads"
                        : concatenate("thread ", concurrent.warp * kWarpSize +
                                                     std::countr_zero(concurrent.lanes));
  fault(CUDA_ERROR_LAUNCH_FAILED, "race in shared memory: ", who,
        visit.site->writes() ? " wrote" : " read", " it at PTX line ",
        visit.site->instruction->line, ", with no barrier since");
}

SharedMemory::Visit SharedMemory::joined(const Visit &visit, const Site &site,
                                         unsigned thread) const {
  Visit earlier = concurrentPart(visit, thread);
  auto warp = static_cast<uint16_t>(thread / kWarpSize);
  if (earlier.lanes != 0 && earlier.warp != warp)
    warp = Visit::kSeveralWarps;
  return {clock.now(), &site, earlier.lanes | laneBit(thread), warp};
}

void SharedMemory::requireSettled(const Visit &writes, const Site &site) const {
  if (writes.time == Visit::kInFlight) [[unlikely]]
    fault(CUDA_ERROR_LAUNCH_FAILED, "a copy to that shared memory is in flight: thread ",
          writes.warp * kWarpSize + std::countr_zero(writes.lanes), " began it at PTX line ",
          writes.site->instruction->line, ", and has not waited for its group");
  check(!site.reads() || writes.time >= clock.blockStart(), CUDA_ERROR_LAUNCH_FAILED,
        "this block never wrote that shared memory");
}

void SharedMemory::advance(History &history, const Site &site, unsigned thread) const {
  requireSettled(history.writes, site);
  if (site.action != Action::Atomic || history.writes.site->action != Action::Atomic)
    refuseIfConcurrent(history.writes, thread);
  if (site.writes()) {
    refuseIfConcurrent(history.reads, thread);
    history = {joined(history.writes, site, thread), {}};
  } else {
    history.reads = joined(history.reads, site, thread);
  }
}

std::byte *SharedMemory::access(const Site &site, unsigned thread, uint64_t address) {
  uint64_t offset = segment.offsetOf(address, site.reach());
  for (unsigned byte = 0; byte < site.bytes; byte += 1U << unitShift)
    if ((site.usedBytes >> byte & 1) != 0)
      advance(histories[(offset + byte) >> unitShift], site, thread);
  return &contents[offset];
}

const std::byte *SharedMemory::readForWarp(const Site &site, unsigned warp, uint64_t address) {
  uint64_t offset = segment.offsetOf(address, site.bytes);
  for (History &history : historiesAt(offset, site.bytes)) {
    const Visit &writes = history.writes;
    if (writes.time < clock.blockStart() || writes.time >= clock.lastBarrier()) {
      requireSettled(writes, site);
      if (writes.warp != warp || writes.time >= clock.lastWarpBarrier(warp))
        for (unsigned lane = 0; lane < kWarpSize; ++lane)
          refuseIfConcurrent(writes, warp * kWarpSize + lane);
    }
    bool isAlone = history.reads.time < clock.lastBarrier() || history.reads.warp == warp;
    history.reads = {clock.now(), &site, kAllLanes,
                     isAlone ? static_cast<uint16_t>(warp) : Visit::kSeveralWarps};
  }
  return &contents[offset];
}

uint64_t SharedMemory::reserve(const Site &site, unsigned thread, uint64_t address) {
  uint64_t offset = access(site, thread, address) - contents.data();
  for (History &history : historiesAt(offset, site.bytes))
    history.writes.time = Visit::kInFlight;
  return offset;
}

void SharedMemory::deliver(const Site &site, unsigned thread, uint64_t offset,
                           const std::byte *data) {
  std::memcpy(&contents[offset], data, site.bytes);
  for (History &history : historiesAt(offset, site.bytes))
    history.writes = {clock.now(), &site, laneBit(thread),
                      static_cast<uint16_t>(thread / kWarpSize)};
}

} // namespace tcc::sim
