// Fake propagation, which is also the conversion from `aten` to `prim`.
#pragma once

#include "prim/ProgramPass.h"

namespace tcc {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "tcc/FakeProp/Passes.h.inc"

/// Adds the aten dialect and those that it becomes.
void registerFrontEndDialects(mlir::DialectRegistry &registry);

} // namespace tcc
