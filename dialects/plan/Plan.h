#pragma once

#include "kernel/Kernel.h"

#include "mlir/IR/BuiltinOps.h"

#include "plan/PlanDialect.h.inc"
#include "plan/PlanInterfaces.h.inc"
#define GET_OP_CLASSES
#include "plan/PlanOps.h.inc"

namespace tcc::plan {

bool isPlanned(mlir::ModuleOp program);
/// Of a forward or a step. Null before planning.
MemoryOp memoryOf(mlir::func::FuncOp primary);

inline Expr bytesOf(mlir::Value buffer) { return prim::typeOf(buffer).getNumBytes(); }

/// On a step that checks an assertion of the model.
inline constexpr llvm::StringLiteral assertsAttribute = "plan.asserts";

/// For each plan.loop and plan.repeat, the number of the step that it jumps to. Throws tcc::Error
/// unless they come in pairs.
llvm::DenseMap<mlir::Operation *, int64_t> jumpTargetsIn(mlir::func::FuncOp entry);

} // namespace tcc::plan
