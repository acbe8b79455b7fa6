#pragma once

#include "Execute/BlockClock.h"
#include "Ptx/Layout.h"

#include <span>

namespace tcc::sim {

/// A block's shared memory, which refuses races and reads of what nobody wrote.
///
/// Each byte remembers its last write and the reads since. An
/// earlier access is ordered before a thread's next one if it is that thread's own, or if the two
/// threads have met since at a block or warp barrier. So a race shows in any order of threads.
class SharedMemory {
public:
  SharedMemory(ptx::Segment segment, std::span<const Site> sites, const BlockClock &clock);

  std::byte *access(const Site &site, unsigned thread, uint64_t address);
  /// A read by ldmatrix, which counts as one by every lane of the warp.
  const std::byte *readForWarp(const Site &site, unsigned warp, uint64_t address);

  /// Claims the destination of a cp.async, which nobody may touch until `deliver` gets the result.
  uint64_t reserve(const Site &site, unsigned thread, uint64_t address);
  void deliver(const Site &site, unsigned thread, uint64_t offset, const std::byte *data);

private:
  /// Accesses by some lanes of one warp, or by several warps.
  struct Visit {
    static constexpr uint16_t kSeveralWarps = 0xffff;
    static constexpr uint64_t kInFlight = UINT64_MAX; ///< The time of a copy yet to arrive.

    uint64_t time = 0; ///< Of the latest.
    const Site *site = nullptr;
    uint32_t lanes = 0;
    uint16_t warp = 0;
  };

  struct History {
    Visit writes; ///< More than one only if they are atomic.
    Visit reads;
  };

  /// The part of `visit` that is not ordered before what `thread` does now.
  Visit concurrentPart(Visit visit, unsigned thread) const;
  void refuseIfConcurrent(const Visit &visit, unsigned thread) const;
  void requireSettled(const Visit &writes, const Site &site) const;
  std::span<History> historiesAt(uint64_t offset, unsigned bytes) {
    return {&histories[offset >> unitShift], bytes >> unitShift};
  }
  Visit joined(const Visit &visit, const Site &site, unsigned thread) const;
  void advance(History &history, const Site &site, unsigned thread) const;

  ptx::Segment segment;
  std::vector<std::byte> contents;
  unsigned unitShift; ///< Bytes that no access can part share a history.
  std::vector<History> histories;
  const BlockClock &clock;
};

} // namespace tcc::sim
