#pragma once

#include "Execute/Causality.h"

#include <span>

namespace tcc::sim {

/// Refuses two accesses of one launch to a byte of global memory if one writes, nothing orders them
/// and they are not both strong.
///
/// A byte remembers its last write and two reads since. That is enough for all but a write that is
/// ordered after some of many readers and not after the rest, which shows only under some seeds.
class GlobalRaces {
public:
  GlobalRaces(BlockClock &clock, std::span<const Site> sites, unsigned threads)
      : causality(clock, threads), clock(clock), sites(sites), recentPages(sites.size()) {}

  void access(uint32_t siteIndex, unsigned thread, uint64_t address, uint32_t usedBytes);

  Causality causality;

private:
  static constexpr uint64_t kPageBytes = 1024;

  struct Visit {
    uint64_t time : 34 = 0; ///< Zero for none.
    uint64_t site : 20 = 0;
    uint64_t thread : 10 = 0;
  };

  struct History {
    Visit write;
    std::array<Visit, 2> reads; ///< The second is not ordered after the first.
  };

  /// Bytes that no access has parted yet share a history.
  struct Page {
    unsigned unit = kWidestAccess;
    std::vector<History> histories = std::vector<History>(kPageBytes / kWidestAccess);

    void split(unsigned narrower);
  };

  bool isConcurrent(Visit earlier, Visit current) const {
    return earlier.time != 0 && !causality.precedes(earlier.time, earlier.thread, current.thread);
  }
  void refuseIfRacing(Visit earlier, Visit current) const;
  void advance(History &history, Visit current) const;

  const BlockClock &clock;
  std::span<const Site> sites;
  std::unordered_map<uint64_t, Page> pages;
  std::vector<std::pair<const uint64_t, Page> *> recentPages; ///< By site.
};

} // namespace tcc::sim
