// The passes between functionalization and code generation.
#pragma once

#include "tcc/Driver/Compile.h"
#include "tcc/Target/Target.h"

#include "mlir/Pass/PassManager.h"

namespace tcc {

/// From a functional `@forward` to what `--emit=prim` shows.
void addPrimPasses(mlir::OpPassManager &passes, const CompileOptions &options,
                   const Target &target);

/// From what `--emit=kernel` shows to a plan.
void addPlanPasses(mlir::OpPassManager &passes, const Target &target);

} // namespace tcc
