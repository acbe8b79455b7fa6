#include "tcc/Transforms/Glob.h"

#include "tcc/Support/Error.h"

namespace tcc {

llvm::GlobPattern compileGlob(const char *flag, const std::string &glob) {
  constexpr size_t mostAlternatives = 1024; // Turns on {a,b}.
  llvm::Expected<llvm::GlobPattern> pattern = llvm::GlobPattern::create(glob, mostAlternatives);
  if (!pattern)
    fail(flag, "=", glob, ": ", llvm::toString(pattern.takeError()));
  return std::move(*pattern);
}

} // namespace tcc
