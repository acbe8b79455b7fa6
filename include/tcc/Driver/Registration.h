#pragma once

#include "mlir/IR/DialectRegistry.h"

namespace tcc {

/// Every dialect that tcc reads or writes.
void registerDialects(mlir::DialectRegistry &registry);

/// Makes tcc's passes known by their flags. MLIR keeps that table for the whole process, so this is
/// for a `main`; compiling does not need it.
void registerPasses();
void registerPipelines();

} // namespace tcc
