#pragma once

#include "prim/Prim.h"

namespace tcc::prim {

/// Equal for the ops of one function that are results of one call.
using CustomCallKey = std::pair<mlir::StringAttr, int64_t>;
inline CustomCallKey callOf(CustomOp op) { return {op.getCalleeAttr(), op.getSite()}; }

/// The C function for an operator: "my::scale.out" is my_scale_out.
std::string customSymbol(llvm::StringRef callee);

} // namespace tcc::prim
