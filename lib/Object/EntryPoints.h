#pragma once

#include "tcc/Plan/Signature.h"

#include "llvm/IR/Module.h"

namespace tcc {

/// Defines the functions that the header declares. Each hands over to the runtime.
void defineEntryPoints(llvm::Module &module, llvm::StringRef name, const plan::Signature &signature,
                       llvm::Constant *program);

} // namespace tcc
