#pragma once

#include "llvm/Support/GlobPattern.h"

#include <string>

namespace tcc {

/// The pattern that was given as `flag=glob`. It refers to `glob`. Throws if it is malformed.
llvm::GlobPattern compileGlob(const char *flag, const std::string &glob);

} // namespace tcc
