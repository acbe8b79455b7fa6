// What the families of losses share.
#pragma once

#include "tcc/Ops/OpContext.h"

namespace tcc::ops {

/// Applies ATen's `reduction` argument. A mean divides by the sum of `weights`, or without them by
/// the number of losses.
Tensor reduceLosses(Tensor losses, int64_t reduction, Tensor weights = {});

} // namespace tcc::ops
