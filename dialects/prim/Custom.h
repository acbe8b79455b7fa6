#pragma once

#include "prim/Prim.h"

namespace tcc::prim {

/// The C function for an operator: "my::scale.out" is my_scale_out.
std::string customSymbol(llvm::StringRef callee);

} // namespace tcc::prim
