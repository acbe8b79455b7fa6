// Passes from primitives to primitives that suit every target.
#pragma once

#include "prim/ProgramPass.h"

namespace tcc {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "tcc/Transforms/Passes.h.inc"

} // namespace tcc
