// The functions that an object leaves for the user to define.
#pragma once

#include "tcc/Plan/Signature.h"

#include <map>

namespace tcc {

/// The first call of each C symbol. Throws tcc::Error if two ops, or an op and the model of this
/// name, would share one.
std::map<std::string, plan::CustomOp> customSymbolsOf(const plan::Signature &signature,
                                                      llvm::StringRef modelName);

/// Their prototypes for the header, each with its arguments in a comment.
std::string declareCustomOps(const plan::Signature &signature, llvm::StringRef modelName);

} // namespace tcc
