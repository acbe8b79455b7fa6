// Reverse-mode differentiation of a whole function.
#pragma once

#include "prim/ProgramPass.h"

namespace tcc {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "tcc/Autodiff/Passes.h.inc"

} // namespace tcc
