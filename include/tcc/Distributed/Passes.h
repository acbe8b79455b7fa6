// Data parallelism.
#pragma once

#include "prim/ProgramPass.h"
#include "tcc/Train/Options.h"

namespace tcc {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "tcc/Distributed/Passes.h.inc"

} // namespace tcc
