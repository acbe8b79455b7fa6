#pragma once

#include "Hooks.h"

#include <bit>

namespace tcc::sim {

inline constexpr uint32_t kAllLanes = ~0U;

/// The bit of a thread, or of a lane, in its warp's masks.
inline uint32_t laneBit(unsigned thread) { return 1U << thread % kWarpSize; }

template <typename Visitor> void forEachLane(uint32_t lanes, Visitor visit) {
  for (; lanes != 0; lanes &= lanes - 1)
    visit(static_cast<unsigned>(std::countr_zero(lanes)));
}

} // namespace tcc::sim
