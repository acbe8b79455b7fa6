#include "ModelSymbols.h"

#include "tcc/Support/Error.h"

namespace tcc {

llvm::StringSet<> suffixesOfModel(const plan::Signature &signature) {
  llvm::StringSet<> taken = {"base",   "check", "create",  "destroy", "load_weights",
                             "memory", "model", "program", "reserve"};
  for (auto [index, entry] : llvm::enumerate(signature.entries)) {
    std::string name = entry.name();
    std::vector<std::string> own = {name};
    if (entry.primary == index && !signature.hasOnePrimary())
      llvm::append_values(own, name + "_memory", name + "_reserve",
                          llvm::StringRef(name).upper() + "_WORKSPACE_BYTES");
    for (const std::string &suffix : own)
      require(taken.insert(suffix).second, "the entry '", name, "' needs the C name NAME_", suffix,
              ", which the header has for something else; rename the entry");
  }
  return taken;
}

} // namespace tcc
