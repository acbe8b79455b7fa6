// Matmuls and convolutions become launches of kernel.contraction, and call no library.
#pragma once

#include "tcc/Target/Target.h"

namespace tcc::cpu {

/// Also of prim.grouped_matmul.
const OwnLowering &matmulLowering();
const OwnLowering &convolutionLowering();

} // namespace tcc::cpu
