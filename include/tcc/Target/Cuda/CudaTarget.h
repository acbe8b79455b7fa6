#pragma once

#include "tcc/Target/Target.h"

namespace tcc {

/// NVIDIA's GPUs, from sm_80 on.
const Target &cudaTarget();

/// Adds what lowering its kernels to LLVM IR needs.
void registerTargetDialects(mlir::DialectRegistry &registry);

} // namespace tcc
