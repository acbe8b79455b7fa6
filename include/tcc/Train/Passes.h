// The passes that make a training step, in the order in which they run.
#pragma once

#include "prim/ProgramPass.h"
#include "tcc/Train/Options.h"

namespace tcc {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "tcc/Train/Passes.h.inc"

std::unique_ptr<mlir::Pass> createDifferentiateLossPass(const TrainOptions &options);
std::unique_ptr<mlir::Pass> createBuildStepPass(const TrainOptions &options);

} // namespace tcc
