// Rough times of planned steps, to weigh copies over the host's bus against computing.
#pragma once

#include "plan/Plan.h"

namespace tcc::plan {

/// To or from the host's memory.
double secondsToCopy(int64_t bytes);

/// At the typical sizes. A collective counts as nothing.
double secondsOf(Step step, const mlir::SymbolTable &kernels);

/// Of one call of each entry, with the time that it waits for copies.
double secondsOf(mlir::ModuleOp program);

} // namespace tcc::plan
