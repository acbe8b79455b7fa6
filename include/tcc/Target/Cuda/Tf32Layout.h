#pragma once

#include "mlir/Pass/Pass.h"

namespace tcc {

/// Gives f32 convolutions the layout of 16-bit ones, for when they may run on tensor cores.
std::unique_ptr<mlir::Pass> createLayOutForTf32Pass();

} // namespace tcc
