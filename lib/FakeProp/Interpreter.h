#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace tcc::fakeprop {

/// Runs an aten function on metadata, which builds its pure equal from primitives. The result is in
/// no module. On failure it reports through the context's diagnostics and returns null.
mlir::OwningOpRef<mlir::func::FuncOp> interpret(mlir::func::FuncOp program);

} // namespace tcc::fakeprop
