#pragma once

#include "prim/Prim.h"

#include "aten/AtenDialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "aten/AtenTypes.h.inc"
#define GET_OP_CLASSES
#include "aten/AtenOps.h.inc"

namespace tcc::aten {

/// On an argument of the program: the name of another that shares some of its memory.
inline constexpr llvm::StringLiteral overlapsAttribute = "aten.overlaps";
/// On a call: it reads its argument's storage offset, which the file records as 0 whatever it is.
inline constexpr llvm::StringLiteral unrecordedOffsetAttribute = "aten.unrecorded_offset";

/// On a call: it is a custom op. The value says whether the user links a backward for it.
inline constexpr llvm::StringLiteral customAttribute = "aten.custom";

} // namespace tcc::aten
