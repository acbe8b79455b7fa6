#pragma once

#include "plan/Plan.h"

namespace tcc::plan {

/// The bytes of workspace that these entries' calls of cuBLASLt and cuDNN share.
Expr libraryWorkspaceOf(llvm::ArrayRef<mlir::func::FuncOp> entries);

} // namespace tcc::plan
