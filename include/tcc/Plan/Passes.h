// From fused steps to the host program.
#pragma once

#include "prim/ProgramPass.h"

namespace tcc {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "tcc/Plan/Passes.h.inc"

} // namespace tcc
