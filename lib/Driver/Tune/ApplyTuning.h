// How --tuning reaches the passes, and what is said if it does not fit.
#pragma once

#include "TuningFile.h"
#include "tcc/Driver/Compile.h"

#include "mlir/IR/BuiltinOps.h"

namespace tcc {

void applyTuning(mlir::ModuleOp program, const TuningFile &file, const CompileOptions &options);

/// After the passes have listed the program's choices.
void warnIfTuningMisfits(mlir::ModuleOp program, const TuningFile &file,
                         const CompileOptions &options);

} // namespace tcc
