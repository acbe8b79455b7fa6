// Passes from primitives to primitives that suit every target.
#pragma once

#include "prim/Stage.h"

namespace tcc {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "tcc/Transforms/Passes.h.inc"

/// Marks a program whose composites and `detach` ops are gone, so that it cannot be differentiated.
inline constexpr llvm::StringLiteral decomposedAttribute = "prim.decomposed";

} // namespace tcc
