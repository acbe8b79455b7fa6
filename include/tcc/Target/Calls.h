#pragma once

#include "mlir/IR/DialectRegistry.h"

namespace tcc {

/// Attaches the models of every routine in lib/Target/Calls to its ops.
void registerCalls(mlir::DialectRegistry &registry);

} // namespace tcc
