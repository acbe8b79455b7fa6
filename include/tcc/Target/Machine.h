#pragma once

#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"

namespace tcc {

/// Position-independent code for `triple`, which is NVPTX or this machine's. It never contracts a
/// product and a sum unless the IR allows it. The module gets the triple and its data layout.
std::unique_ptr<llvm::TargetMachine> targetModule(llvm::Module &module, llvm::StringRef triple,
                                                  llvm::StringRef processor,
                                                  llvm::StringRef features,
                                                  llvm::CodeGenOptLevel level);

/// Runs passes that `builder` made, with the analyses that they need.
void runLlvmPasses(llvm::PassBuilder &builder, llvm::ModulePassManager passes,
                   llvm::Module &module);

std::string emitFile(llvm::TargetMachine &machine, llvm::Module &module,
                     llvm::CodeGenFileType type);

} // namespace tcc
