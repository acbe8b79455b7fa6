#pragma once

#include "mlir/IR/DialectRegistry.h"

namespace tcc {

/// Attaches the models of every routine in lib/Target/Cuda/Calls to its ops.
void registerCudaCalls(mlir::DialectRegistry &registry);

} // namespace tcc
