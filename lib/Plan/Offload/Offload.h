#pragma once

#include "plan/Plan.h"

namespace tcc::plan {

/// Moves the optimizer's state, and then temporaries, to the host until the device's peak is within
/// `budget` or is as low as it gets. It only adds copies, so no result changes.
void offload(mlir::ModuleOp program, int64_t budget);

} // namespace tcc::plan
