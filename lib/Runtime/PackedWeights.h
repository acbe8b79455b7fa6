#pragma once

#include "Device.h"

#include <map>
#include <optional>

namespace tcc::runtime {

class Resources;

/// What the model knows of a piece of state in one call.
struct Revision {
  /// It grows with every change that the runtime makes or is told of.
  uint64_t number = 0;
  /// The caller can write the memory without telling.
  bool isExposed = false;
};

/// A model's Space::Cache, and what each copy in it was made from.
class PackedWeights {
public:
  explicit PackedWeights(const Resources &resources);

  Address address() const { return memory.address(); }

  /// Whether the copy at `offset` must be made again from the weight. If so, the caller makes it.
  bool isStale(int64_t offset, Revision revision, Address weight, size_t bytes, Kernels &kernels);

private:
  struct Origin {
    uint64_t revision;
    /// Only of a weight that is exposed.
    std::optional<uint64_t> fingerprint;

    bool operator==(const Origin &) const = default;
  };

  Allocation memory;
  std::map<int64_t, Origin> origins;
};

} // namespace tcc::runtime
