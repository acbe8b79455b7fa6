// The passes that only NVIDIA GPUs need.
#pragma once

#include "prim/ProgramPass.h"

namespace tcc {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "tcc/Target/Cuda/Passes.h.inc"

} // namespace tcc
