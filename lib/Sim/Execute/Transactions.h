#pragma once

#include "Counters.h"
#include "Hooks.h"

#include <span>
#include <unordered_map>

namespace tcc::sim {

/// Counts sectors and bank conflicts. Lanes run one after another, so a warp's request is put
/// together afterwards: it holds the nth access that each lane made at one site since the whole
/// warp last met.
class Transactions {
public:
  Transactions(std::span<const Site> sites, unsigned threads);

  /// `usedBytes` has a bit for each byte of the access that counts, and may be zero.
  void note(uint32_t site, unsigned thread, uint64_t address, uint32_t usedBytes, bool isShared);

  void warpMet(unsigned warp);
  void blockMet();
  void endBlock();
  void count(Counters &counters) const;

private:
  struct Request {
    uint32_t sharedLanes = 0;
    uint32_t globalLanes = 0;
    std::array<uint64_t, kWarpSize> addresses;
    std::array<uint16_t, kWarpSize> usedBytes;
  };

  /// What one warp has asked at one site.
  struct Queue {
    std::array<uint32_t, kWarpSize> repetitions{};
    std::vector<Request> requests;
  };

  void countSectors(uint32_t site, const Request &request);
  void countConflicts(uint32_t site, const Request &request);

  std::span<const Site> sites;
  std::vector<Queue> queues;                    ///< By warp, then by site.
  std::vector<std::vector<uint32_t>> openSites; ///< By warp: those whose queue has requests.
  std::vector<AccessCost> costs;                ///< By site.
  /// The bytes used of each sector that the block has read, and of each that it has written.
  std::array<std::unordered_map<uint64_t, uint32_t>, 2> blockSectors;
  uint64_t blockSectorCount = 0;
  uint64_t blockBytesUsed = 0;
};

} // namespace tcc::sim
