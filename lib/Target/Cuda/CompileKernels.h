#pragma once

#include "tcc/Target/Target.h"

namespace tcc::cuda {

/// Runs the stages of Lowering.h; see Target::compile.
DeviceCode compileKernels(mlir::ModuleOp program, const CodeOptions &options, StageRunner &runner);

} // namespace tcc::cuda
