#pragma once

#include "OptimizerRule.h"

namespace tcc::train {

/// The rule that a function of tcc/Train/TracedUpdate.h computes.
OptimizerRule tracedRule(mlir::func::FuncOp function);

/// The function that gathers scalars for the traced updates, or null.
mlir::func::FuncOp gatheringOf(mlir::ModuleOp program);
bool takesGradients(mlir::func::FuncOp gathering);
/// Its results by name. `argumentFor` gives a gradient or a hyper-parameter.
llvm::StringMap<prim::Tensor>
gatherScalars(prim::Builder &b, mlir::func::FuncOp gathering,
              llvm::function_ref<prim::Tensor(const prim::Port &, prim::TensorType)> argumentFor);

} // namespace tcc::train
