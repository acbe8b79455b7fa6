#include "Execute/GlobalMemory.h"

namespace tcc::sim {

GlobalMemory::GlobalMemory(DeviceMemory &memory, std::span<const Site> sites,
                           const std::optional<std::vector<Range>> &extents, bool measureFootprint)
    : memory(memory), sites(sites), extents(extents),
      marksBytes(measureFootprint ||
                 std::ranges::count(sites, Action::LoadReadOnly, &Site::action) != 0),
      launchStamp(memory.nextLaunchStamp()), currentViews(sites.size()) {}

Range GlobalMemory::extentHolding(uint64_t address, uint64_t bytes) const {
  for (Range extent : extents.value())
    if (extent.contains(address, bytes))
      return extent;
  std::ostringstream list;
  for (Range extent : extents.value())
    list << ' ' << extent;
  fault(CUDA_ERROR_ILLEGAL_ADDRESS,
        "out of bounds: outside the extents given for this launch:", list.str());
}

GlobalMemory::View &GlobalMemory::viewOf(uint32_t siteIndex, uint64_t address, uint64_t bytes) {
  Allocation &allocation = memory.holding(address, bytes, CUDA_ERROR_ILLEGAL_ADDRESS);
  bool isBuffer = allocation.kind != Allocation::ModuleVariable;
  Range allowed = allocation.range;
  if (extents && isBuffer) {
    Range extent = extentHolding(address, bytes);
    allowed = {std::max(allowed.begin, extent.begin), std::min(allowed.end, extent.end)};
  }
  View view{.allowed = allowed,
            .touched = {address, address},
            .base = allocation.range.begin,
            .host = allocation.contents->data(),
            .granules = marksBytes && isBuffer ? allocation.granules() : nullptr};
  return views.try_emplace({siteIndex, allowed}, view).first->second;
}

void GlobalMemory::count(Counters &counters) const {
  counters[Counter::KernelBytes] = footprint;
  for (const auto &[key, view] : views) {
    const Site &site = sites[key.first];
    if (site.reads())
      counters.countLoads(site.bytes, view.accesses);
    if (site.writes())
      counters.countStores(site.bytes, view.accesses);
  }
}

std::vector<Use> GlobalMemory::uses() const {
  std::vector<Use> uses;
  uses.reserve(views.size());
  for (const auto &[key, view] : views)
    uses.push_back({view.touched, sites[key.first].writes()});
  return uses;
}

} // namespace tcc::sim
