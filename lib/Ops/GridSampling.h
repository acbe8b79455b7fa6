#pragma once

#include "tcc/Ops/Argument.h"

namespace tcc::ops {

/// Interpolates [batch, channels, ...] between its pixels, with zeros around it, and gives
/// [batch, channels, points]. `places` has [batch, points] for each spatial axis, in pixels.
Tensor sampleLinearly(Tensor images, const Tensors &places);

} // namespace tcc::ops
