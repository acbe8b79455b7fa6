#pragma once

#include "mlir/Pass/Pass.h"

namespace tcc {

/// Replaces the primitives of each function with launches and library calls.
std::unique_ptr<mlir::Pass> createFusePass();
/// Joins independent launches that are small, or alike and near each other, into one.
std::unique_ptr<mlir::Pass> createPackLaunchesPass();

} // namespace tcc
