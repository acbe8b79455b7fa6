#pragma once

#include "plan/Plan.h"

namespace tcc::plan {

/// The bytes of workspace that these entries' library calls share.
Expr libraryWorkspaceOf(llvm::ArrayRef<mlir::func::FuncOp> entries);

} // namespace tcc::plan
