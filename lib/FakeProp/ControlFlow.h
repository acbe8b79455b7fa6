#pragma once

#include "Call.h"

namespace tcc::fakeprop {

/// Runs the ops of a block whose arguments are bound.
using BlockRunner = llvm::function_ref<void(ProgramState &, mlir::Block &)>;

/// Builds both branches and selects. The one not taken checks no index, repeats no loop and passes
/// on no gradient.
void runCond(ProgramState &state, aten::CondOp op, BlockRunner run);

/// Builds a prim.loop, and adds its function to `state.loopBodies`.
void runWhile(ProgramState &state, aten::WhileOp op, BlockRunner run);

/// Keeps each collective of `function`, whether or not its result is used.
void markCollectives(mlir::func::FuncOp function);

} // namespace tcc::fakeprop
