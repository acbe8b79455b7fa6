#pragma once

#include "Call.h"

namespace tcc::fakeprop {

/// Runs the ops of a block whose arguments are bound.
using BlockRunner = llvm::function_ref<void(ProgramState &, mlir::Block &)>;

/// Builds a prim.if.
void runCond(ProgramState &state, aten::CondOp op, BlockRunner run);

/// Builds a prim.while, for while_loop, scan or map.
void runWhile(ProgramState &state, aten::WhileOp op, BlockRunner run);

} // namespace tcc::fakeprop
