#pragma once

#include "tcc/Target/Target.h"

namespace tcc {

/// The host's own processor. `--arch` calls it by the target's name.
const Target &cpuTarget();

} // namespace tcc
