// Collectives run beside the other steps, which wait for one only when they must.
#pragma once

#include "plan/Plan.h"

namespace tcc::plan {

/// Adds each plan.wait as late as is safe.
void insertWaits(mlir::func::FuncOp entry);

/// Proves that no step touches the buffers of a collective that may still be running.
mlir::LogicalResult verifyWaits(mlir::func::FuncOp entry);

} // namespace tcc::plan
