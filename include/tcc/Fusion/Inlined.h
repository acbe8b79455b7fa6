#pragma once

#include "llvm/ADT/StringRef.h"

namespace tcc::fusion {

/// On each step that has taken the place of a prim.call, if the call has several.
inline constexpr llvm::StringLiteral inlinedAttribute = "fusion.inlined";

} // namespace tcc::fusion
