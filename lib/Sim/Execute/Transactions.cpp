#include "Execute/Transactions.h"

#include "Execute/Lanes.h"
#include "Range.h"

namespace tcc::sim {
namespace {

constexpr unsigned kSectorBytes = 32;
constexpr unsigned kBankBytes = 4;
constexpr unsigned kBanks = 32;
constexpr size_t kListedAccesses = 16;

uint64_t unusedBytes(const AccessCost &cost) {
  return cost.sectors * kSectorBytes - cost.sectorBytesUsed;
}

} // namespace

Transactions::Transactions(std::span<const Site> sites, unsigned threads)
    : sites(sites), openSites(alignUp(threads, kWarpSize) / kWarpSize), costs(sites.size()) {
  queues.resize(openSites.size() * sites.size());
}

void Transactions::note(uint32_t site, unsigned thread, uint64_t address, uint32_t usedBytes,
                        bool isShared) {
  unsigned warp = thread / kWarpSize;
  unsigned lane = thread % kWarpSize;
  Queue &queue = queues[warp * sites.size() + site];
  if (queue.requests.empty())
    openSites[warp].push_back(site);
  uint32_t repetition = queue.repetitions[lane]++;
  if (repetition == queue.requests.size())
    queue.requests.emplace_back();
  Request &request = queue.requests[repetition];
  if (usedBytes != 0)
    (isShared ? request.sharedLanes : request.globalLanes) |= laneBit(lane);
  request.addresses[lane] = address;
  request.usedBytes[lane] = usedBytes;
}

void Transactions::countSectors(uint32_t site, const Request &request) {
  std::array<uint64_t, kWarpSize> sectors;
  std::array<uint32_t, kWarpSize> used{};
  size_t count = 0;
  forEachLane(request.globalLanes, [&](unsigned lane) {
    uint64_t address = request.addresses[lane];
    sectors[count] = address / kSectorBytes;
    size_t index = std::ranges::find(sectors, sectors[count]) - sectors.begin();
    used[index] |= uint32_t{request.usedBytes[lane]} << address % kSectorBytes;
    count = std::max(count, index + 1);
  });
  costs[site].sectors += count;
  for (size_t index = 0; index < count; ++index) {
    costs[site].sectorBytesUsed += std::popcount(used[index]);
    blockSectors[sites[site].writes() ? 1 : 0][sectors[index]] |= used[index];
  }
}

/// Shared memory serves 128 bytes in one phase: a warp's accesses of up to 32 bits, half a warp's
/// of 64, and a quarter's of 128 or one tile of ldmatrix. A phase takes a pass for each distinct
/// word that it needs from its busiest bank.
void Transactions::countConflicts(uint32_t site, const Request &request) {
  unsigned phaseLanes = kBanks * kBankBytes / std::max(sites[site].bytes, kBankBytes);
  for (unsigned first = 0; first < kWarpSize; first += phaseLanes) {
    std::array<uint64_t, kWarpSize> words;
    std::array<uint8_t, kBanks> wordsInBank{};
    size_t count = 0;
    uint8_t passes = 1;
    // Aligned accesses of one width share all their banks or none, so the first word decides.
    forEachLane(request.sharedLanes & kAllLanes >> (kWarpSize - phaseLanes) << first,
                [&](unsigned lane) {
                  uint64_t word = request.addresses[lane] / kBankBytes;
                  uint8_t &inBank = wordsInBank[word % kBanks];
                  if (inBank != 0 && std::ranges::count(std::span(words).first(count), word) != 0)
                    return;
                  words[count++] = word;
                  passes = std::max(passes, ++inBank);
                });
    costs[site].bankConflicts += passes - 1;
  }
}

void Transactions::warpMet(unsigned warp) {
  for (uint32_t site : openSites[warp]) {
    Queue &queue = queues[warp * sites.size() + site];
    for (const Request &request : queue.requests) {
      ++costs[site].requests;
      if (request.globalLanes != 0)
        countSectors(site, request);
      if (request.sharedLanes != 0)
        countConflicts(site, request);
    }
    queue.repetitions = {};
    queue.requests.clear();
  }
  openSites[warp].clear();
}

void Transactions::blockMet() {
  for (unsigned warp = 0; warp < openSites.size(); ++warp)
    warpMet(warp);
}

void Transactions::endBlock() {
  blockMet();
  for (auto &sectors : blockSectors) {
    blockSectorCount += sectors.size();
    for (auto [sector, used] : sectors)
      blockBytesUsed += std::popcount(used);
    sectors.clear();
  }
}

void Transactions::count(Counters &counters) const {
  counters[Counter::BlockSectors] = blockSectorCount;
  counters[Counter::BlockSectorBytesUsed] = blockBytesUsed;
  std::vector<AccessCost> &worst = counters.worstAccesses;
  for (size_t index = 0; index < sites.size(); ++index) {
    const Site &site = sites[index];
    const AccessCost &cost = costs[index];
    counters[Counter::Sectors] += cost.sectors;
    counters[Counter::SectorBytesUsed] += cost.sectorBytesUsed;
    counters[Counter::BankConflicts] += cost.bankConflicts;
    counters[Counter::LoopBankConflicts] += site.isInLoop ? cost.bankConflicts : 0;
    if (cost.bankConflicts == 0 && unusedBytes(cost) == 0)
      continue;
    AccessCost &named = worst.emplace_back(cost);
    named.line = site.instruction->line;
    named.instruction = site.instruction->mnemonic;
    named.isInLoop = site.isInLoop;
  }
  // A needless pass over shared memory weighs as much as a needless sector.
  std::ranges::sort(worst, std::greater(), [](const AccessCost &cost) {
    return std::pair(cost.bankConflicts * kSectorBytes + unusedBytes(cost), ~cost.line);
  });
  worst.resize(std::min(worst.size(), kListedAccesses));
}

} // namespace tcc::sim
