// Import goes on after a node that it cannot take, so that one run lists every problem.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace tcc {

/// On a call that stands in for such a node: the node's target. The types of its results mean
/// nothing. Its error has been reported, and fake propagation fails on it.
inline constexpr llvm::StringLiteral refusedAttribute = "aten.refused";

} // namespace tcc
