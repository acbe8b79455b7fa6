#pragma once

#include "OptimizerRule.h"

namespace tcc::train {

/// The rule that a function of tcc/Train/TracedUpdate.h computes.
OptimizerRule tracedRule(mlir::func::FuncOp function);

} // namespace tcc::train
