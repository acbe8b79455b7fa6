#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tcc::importer {

/// A model runs on one communicator, so this throws if its collectives name two process groups.
void requireOneGroup(mlir::ModuleOp module);

} // namespace tcc::importer
