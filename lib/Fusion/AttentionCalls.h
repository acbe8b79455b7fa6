// Turns the prim.attention ops of one call into launches.
#pragma once

#include "tcc/Fusion/KernelTable.h"

#include "mlir/IR/IRMapping.h"

namespace tcc::fusion {

/// Writes the launches for `op` and for the other results of its call, unless they are `written`,
/// and adds those results there. `typeOf` gives the type that a result's buffer must have.
void writeAttention(prim::AttentionOp op, mlir::OpBuilder &b, KernelTable &kernels,
                    mlir::IRMapping &written, llvm::function_ref<mlir::Type(mlir::Value)> typeOf);

} // namespace tcc::fusion
