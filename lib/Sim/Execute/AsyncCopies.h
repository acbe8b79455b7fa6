#pragma once

#include "Execute/SharedMemory.h"

#include <algorithm>

namespace tcc::sim {

/// One thread's cp.async operations. Each arrives as late as PTX allows: at the wait for its group.
class AsyncCopies {
public:
  struct Copy {
    const Site *site;
    uint64_t offset; ///< From SharedMemory::reserve.
    std::array<std::byte, kWidestAccess> data{};
    uint64_t group = 0;
  };

  /// Returns where the bytes to copy belong. They start as zeros.
  std::byte *start(const Site &site, uint64_t offset) {
    return copies.emplace_back(Copy{.site = &site, .offset = offset, .group = openGroup})
        .data.data();
  }

  void commit() { ++openGroup; }

  /// Completes all committed groups but the latest `pending`.
  void wait(uint32_t pending, SharedMemory &shared, unsigned thread) {
    auto end = std::ranges::find_if(
        copies, [&](const Copy &copy) { return copy.group + pending >= openGroup; });
    for (auto copy = copies.begin(); copy != end; ++copy)
      shared.deliver(*copy->site, thread, copy->offset, copy->data.data());
    copies.erase(copies.begin(), end);
  }

private:
  std::vector<Copy> copies; ///< Oldest first.
  uint64_t openGroup = 0;
};

} // namespace tcc::sim
