// A file that was exported without weights cannot say which of its parameters are one tensor.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace tcc {

/// A unit attribute on a program from such a file.
inline constexpr llvm::StringLiteral untoldTiesAttribute = "prim.untold_ties";

} // namespace tcc
