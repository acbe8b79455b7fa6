#pragma once

#include "tcc/Target/Target.h"

namespace tcc::cpu {

/// See Target::compile.
DeviceCode compileKernels(mlir::ModuleOp program, const CodeOptions &options, StageRunner &runner);

} // namespace tcc::cpu
