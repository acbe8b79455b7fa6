#pragma once

#include "kernel/Kernel.h"

#include "mlir/IR/BuiltinOps.h"

namespace tcc {
class StepWriter;
namespace abi {
enum class StepKind : int64_t;
} // namespace abi
} // namespace tcc

namespace tcc::plan {
class ReportStream;
struct Totals;

/// Where the object keeps the record of a step.
struct RecordIndex {
  abi::StepKind kind;
  int64_t index;
};
} // namespace tcc::plan

#include "plan/PlanDialect.h.inc"
#include "plan/PlanEnums.h.inc"
#include "plan/PlanInterfaces.h.inc"
#define GET_OP_CLASSES
#include "plan/PlanOps.h.inc"

namespace tcc::plan {

bool isPlanned(mlir::ModuleOp program);
/// Of a forward or a step. Null before planning.
MemoryOp memoryOf(mlir::func::FuncOp primary);

inline Expr bytesOf(mlir::Value buffer) { return prim::typeOf(buffer).getNumBytes(); }
Expr bytesOf(mlir::ValueRange buffers);

/// Whether a buffer lies in the host's memory.
bool isOnHost(mlir::Value buffer);
/// Nothing for a step of the caller's stream.
std::optional<Lane> laneOf(mlir::Operation *step);

/// Whether `op` is a step as fusion writes it, with results and not yet with buffers.
bool isFusedStep(mlir::Operation &op);

/// Checks that `step` names a kernel that takes this many buffers.
llvm::LogicalResult verifyKernelUse(mlir::Operation *step, mlir::FlatSymbolRefAttr name,
                                    size_t inputs, size_t outputs,
                                    mlir::SymbolTableCollection &symbols);

/// For each plan.loop and plan.repeat, the number of the step that it jumps to. Throws tcc::Error
/// unless they come in pairs.
llvm::DenseMap<mlir::Operation *, int64_t> jumpTargetsIn(mlir::func::FuncOp entry);

} // namespace tcc::plan
