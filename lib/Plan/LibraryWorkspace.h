#pragma once

#include "plan/Plan.h"

namespace tcc::plan {

/// The bytes of workspace that the program's calls of cuBLASLt and cuDNN share.
Expr libraryWorkspaceOf(mlir::ModuleOp program);

} // namespace tcc::plan
