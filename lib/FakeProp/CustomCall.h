#pragma once

#include "Call.h"

namespace tcc::fakeprop {

/// Builds a prim.custom. With no definition to run, it trusts the recorded types.
void runCustomCall(ProgramState &state, aten::CallOp call);

} // namespace tcc::fakeprop
