#include "PackedWeights.h"

#include "Resources.h"

#include <utility>

namespace tcc::runtime {

PackedWeights::PackedWeights(const Resources &resources)
    : memory(resources.device, resources.program.cacheBytes, "packed weights") {}

bool PackedWeights::isStale(int64_t offset, Revision revision, Address weight, size_t bytes,
                            Kernels &kernels) {
  Origin now{revision.number};
  if (revision.isExposed)
    now.fingerprint = kernels.fingerprint(weight, bytes);
  auto [known, isNew] = origins.try_emplace(offset, now);
  return isNew || std::exchange(known->second, now) != now;
}

} // namespace tcc::runtime
