// The passes that only the CPU needs.
#pragma once

#include "prim/ProgramPass.h"

namespace tcc {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "tcc/Target/Cpu/Passes.h.inc"

} // namespace tcc
