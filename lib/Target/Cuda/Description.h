// The #prim.target of NVIDIA's GPUs.
#pragma once

#include "prim/Target.h"
#include "tcc/Target/Cuda/Arch.h"

#include <set>

namespace tcc::cuda {

inline constexpr llvm::StringLiteral targetName = "cuda";

/// See Target::describe and Target::verify.
prim::TargetAttr describe(mlir::MLIRContext *context, llvm::ArrayRef<std::string> names);
void verify(prim::TargetAttr description);

/// Empty for the default ones.
std::set<Arch> archsOf(prim::TargetAttr description);

} // namespace tcc::cuda
