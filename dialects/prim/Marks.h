// Attributes by which an op tells later passes what the model meant.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace tcc::prim {

/// On a prim.mul by a reciprocal, until composites are decomposed: the whole number that the model
/// divided by. It tells a mean that is written by hand from a scaled sum.
inline constexpr llvm::StringLiteral divisorAttribute = "prim.divisor";

/// On a collective that the model calls: its number among those. Other ranks wait for it, so it is
/// neither erased nor merged with an equal one.
inline constexpr llvm::StringLiteral awaitedAttribute = "prim.awaited";

/// On the prim.check_index of an assertion, until a hidden result keeps it: the truth that later
/// ops may rely on, or a unit.
inline constexpr llvm::StringLiteral assertionAttribute = "prim.assertion";

} // namespace tcc::prim
