// What forward saves, and what backward recomputes.
#pragma once

#include "prim/ProgramPass.h"

namespace tcc {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "tcc/Partition/Passes.h.inc"

} // namespace tcc
