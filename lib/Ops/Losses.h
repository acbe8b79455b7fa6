// What the families of losses share.
#pragma once

#include "tcc/Ops/OpContext.h"

namespace tcc::ops {

/// The values of ATen's `reduction` argument.
constexpr int64_t noReduction = 0, meanReduction = 1, sumReduction = 2;

/// Applies ATen's `reduction` argument. A mean divides by the sum of `weights`, or without them by
/// the number of losses.
Tensor reduceLosses(Tensor losses, int64_t reduction, Tensor weights = {});

} // namespace tcc::ops
