#pragma once

#include <cstdint>
#include <string_view>

namespace tcc::runtime {

/// FNV-1a, which is the same in every process.
inline uint64_t stableHash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (char c : text)
    hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  return hash;
}

} // namespace tcc::runtime
