#pragma once

#include "tcc/Target/Cuda/Arch.h"

#include "mlir/IR/Operation.h"

namespace tcc {

/// Replaces the conversions between f32 and float8 in `module`, which upstream does not lower. They
/// give PyTorch's bits on every architecture.
void lowerFloat8(mlir::Operation *module, Arch oldest);

} // namespace tcc
