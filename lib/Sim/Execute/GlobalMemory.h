#pragma once

#include "Counters.h"
#include "Execute/DeviceMemory.h"
#include "Hooks.h"

#include <bit>
#include <span>

namespace tcc::sim {

/// Global memory as one launch sees it: checks each access, and keeps account of them.
class GlobalMemory {
public:
  GlobalMemory(DeviceMemory &memory, std::span<const Site> sites,
               const std::optional<std::vector<Range>> &extents, bool measureFootprint);

  /// The access must be aligned. `usedBytes` has a bit for each byte that counts.
  std::byte *access(uint32_t siteIndex, uint64_t address, uint32_t usedBytes) {
    unsigned reach = std::bit_width(usedBytes);
    View *view = currentViews[siteIndex];
    if (!view || !view->allowed.contains(address, reach)) [[unlikely]]
      view = currentViews[siteIndex] = &viewOf(siteIndex, address, reach);
    ++view->accesses;
    view->touched = {std::min(view->touched.begin, address),
                     std::max(view->touched.end, address + reach)};
    uint64_t offset = address - view->base;
    if (view->granules)
      mark(view->granules[offset / Granule::kBytes], sites[siteIndex],
           usedBytes << offset % Granule::kBytes);
    return view->host + offset;
  }

  void count(Counters &counters) const;
  /// For each site and each buffer that it reached, the span from first byte to last.
  std::vector<Use> uses() const;

private:
  /// What one site may do, and did, in one buffer. Most sites never leave their first.
  struct View {
    Range allowed;
    Range touched;
    uint64_t base;
    std::byte *host;
    Granule *granules;
    uint64_t accesses = 0;
  };

  View &viewOf(uint32_t siteIndex, uint64_t address, uint64_t bytes);
  Range extentHolding(uint64_t address, uint64_t bytes) const;

  void mark(Granule &granule, const Site &site, uint16_t mask) {
    if (granule.launch != launchStamp)
      granule = {.launch = launchStamp};
    auto include = [&](uint16_t &marked) {
      footprint += std::popcount<uint16_t>(mask & ~marked);
      marked |= mask;
    };
    if (site.reads())
      include(granule.read);
    if (site.writes())
      include(granule.written);
    if (site.action == Action::LoadReadOnly)
      granule.readAsConstant |= mask;
    check((granule.readAsConstant & granule.written) == 0, CUDA_ERROR_LAUNCH_FAILED,
          "the launch both writes this memory and reads it through ld.global.nc");
  }

  DeviceMemory &memory;
  std::span<const Site> sites;
  const std::optional<std::vector<Range>> &extents;
  bool marksBytes;
  uint16_t launchStamp;
  uint64_t footprint = 0;
  std::map<std::pair<uint32_t, Range>, View> views;
  std::vector<View *> currentViews;
};

} // namespace tcc::sim
