#pragma once

#include "Grouping.h"
#include "tcc/Fusion/CallBuilder.h"

namespace tcc::fusion {

/// Writes the kernel of a fused group, and its launch.
void writeLaunch(CallBuilder &b, const Group &group, const Grouping &grouping, const Roots &roots);

} // namespace tcc::fusion
