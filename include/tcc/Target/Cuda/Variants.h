#pragma once

#include "mlir/Pass/Pass.h"

namespace tcc {

/// Gives the kernels of a plan their variants (kernel/Variant.h): one for aligned sizes where that
/// widens an access, and one with 32-bit indices where no range proves those enough.
std::unique_ptr<mlir::Pass> createAddVariantsPass();

} // namespace tcc
