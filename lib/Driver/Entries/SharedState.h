#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tcc {

/// Gives each parameter, buffer and constant one name and one list of aliases in all entries.
/// Throws tcc::Error if they disagree on its type, its role or what it is tied to.
void shareState(mlir::ModuleOp program);

} // namespace tcc
