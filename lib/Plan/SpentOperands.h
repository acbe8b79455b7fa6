#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tcc::plan {

/// Lets each elementwise kernel write its temporaries over those that it is the last to read. That
/// lowers the peak, but such a kernel must finish its loads before it stores.
void tieSpentOperands(mlir::func::FuncOp entry, const mlir::SymbolTable &kernels);

} // namespace tcc::plan
