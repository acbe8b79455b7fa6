#pragma once

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace tcc {

/// PyTorch names the numbers that it reads from data u0, u1, ...
inline bool isDataSymbol(llvm::StringRef name) {
  return name.consume_front("u") && !name.empty() && llvm::all_of(name, llvm::isDigit);
}

} // namespace tcc
