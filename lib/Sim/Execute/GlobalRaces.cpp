#include "Execute/GlobalRaces.h"

#include "Execute/Launch.h"

namespace tcc::sim {

void GlobalRaces::Page::split(unsigned narrower) {
  std::vector<History> parts;
  parts.reserve(kPageBytes / narrower);
  for (const History &history : histories)
    parts.insert(parts.end(), unit / narrower, history);
  histories = std::move(parts);
  unit = narrower;
}

void GlobalRaces::refuseIfRacing(Visit earlier, Visit current) const {
  if (!isConcurrent(earlier, current))
    return;
  const Site &site = sites[earlier.site];
  if (site.isStrong && sites[current.site].isStrong)
    return;
  fault(CUDA_ERROR_LAUNCH_FAILED, "race in global memory: thread ", uint64_t{earlier.thread},
        " of block ", toString(causality.blockRunningAt(earlier.time)),
        site.writes() ? " wrote" : " read", " it at PTX line ", site.instruction->line,
        earlier.time >= clock.blockStart() ? ", with no barrier since"
                                           : ", and no fences around an atomic order the two");
}

void GlobalRaces::advance(History &history, Visit current) const {
  const Site &site = sites[current.site];
  refuseIfRacing(history.write, current);
  if (!site.writes()) {
    history.reads[isConcurrent(history.reads[0], current) ? 1 : 0] = current;
    return;
  }
  for (Visit read : history.reads)
    refuseIfRacing(read, current);
  history.write = current;
  if (!site.isStrong)
    history.reads = {};
}

void GlobalRaces::access(uint32_t siteIndex, unsigned thread, uint64_t address,
                         uint32_t usedBytes) {
  const Site &site = sites[siteIndex];
  if (site.action == Action::LoadReadOnly) // GlobalMemory refuses any write to these bytes.
    return;
  auto *&recent = recentPages[siteIndex];
  if (!recent || recent->first != address / kPageBytes)
    recent = &*pages.try_emplace(address / kPageBytes).first;
  Page &page = recent->second;
  unsigned unit = usedBytes == (1U << site.bytes) - 1 ? site.bytes : 1;
  if (unit < page.unit)
    page.split(unit);

  Visit current{clock.now(), siteIndex, thread};
  History *history = &page.histories[address % kPageBytes >> std::countr_zero(page.unit)];
  for (unsigned byte = 0; byte < site.bytes; byte += page.unit, ++history)
    if ((usedBytes >> byte & 1) != 0)
      advance(*history, current);
  if (site.isStrong && site.reads())
    causality.readFlag(thread, address);
  if (site.isStrong && site.writes())
    causality.writeFlag(thread, address);
}

} // namespace tcc::sim
