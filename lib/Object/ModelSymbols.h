#pragma once

#include "tcc/Plan/Signature.h"

#include "llvm/ADT/StringSet.h"

namespace tcc {

/// What follows "NAME_" in each C name that the object or its header may define. Throws tcc::Error
/// if the name of an entry would make two of them equal.
llvm::StringSet<> suffixesOfModel(const plan::Signature &signature);

} // namespace tcc
