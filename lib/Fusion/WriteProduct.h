#pragma once

#include "tcc/Fusion/KernelTable.h"

#include "mlir/IR/IRMapping.h"

namespace tcc::fusion {

/// Writes the call for `op` and for its prim.factor_sum, and the kernels that stand in for its
/// epilogues. `written` leads from stored values to the results of calls, and gains this call's.
void writeProduct(mlir::OpBuilder &b, prim::MatmulOp op, KernelTable &kernels,
                  mlir::IRMapping &written,
                  llvm::function_ref<mlir::Type(mlir::Value stored)> resultTypeFor);

} // namespace tcc::fusion
