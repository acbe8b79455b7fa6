// The passes between functionalization and code generation.
#pragma once

#include "tcc/Driver/Compile.h"
#include "tcc/Target/Target.h"

#include "mlir/Pass/PassManager.h"

namespace tcc {

/// Those that give `form`, which is Prim, Kernel or Plan. They start from the form before it, or
/// for Prim from functional primitives.
void addPassesTo(Form form, mlir::OpPassManager &passes, const CompileOptions &options,
                 const Target &target);

} // namespace tcc
