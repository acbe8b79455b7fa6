// From primitives to kernels and library calls.
#pragma once

#include "prim/ProgramPass.h"

namespace tcc {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "tcc/Fusion/Passes.h.inc"

} // namespace tcc
