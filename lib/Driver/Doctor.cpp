#include "tcc/Driver/Compile.h"
#include "tcc/Runtime/Inspect.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Printable.h"
#include "tcc/Target/Scratch.h"

#include <iomanip>

namespace tcc {

static Finding seek(const char *name, const std::function<std::string()> &find) {
  try {
    return {name, true, find()};
  } catch (const Error &error) {
    return {name, false, error.what()};
  }
}

static std::string describePtxas(const std::filesystem::path &ptxas) {
  std::string printed = Scratch().run(ptxas, {"--version"});
  llvm::StringRef release = llvm::StringRef(printed).split("release ").second.split(',').first;
  constexpr int oldest = 12;
  int major = 0;
  require(!release.split('.').first.getAsInteger(10, major) && major >= oldest, ptxas.string(),
          " is not from CUDA ", oldest, " or later; name one that is in TCC_PTXAS");
  return concatenate(ptxas.string(), ", CUDA ", release.str());
}

static void print(std::ostream &text, const char *heading, const std::vector<Finding> &findings) {
  text << heading << "\n";
  for (const auto &[name, isFound, words] : findings)
    text << (isFound ? "  found    " : "  missing  ") << std::left << std::setw(11) << name
         << printable(words) << "\n";
}

bool doctor(const Toolchain &toolchain, std::ostream &text) {
  std::vector<Finding> needed = {
      seek("ptxas", [&] { return describePtxas(toolchain.findPtxas()); }),
      seek("libdevice", [&] { return toolchain.findLibdevice(); })};
  print(text, "To compile for a GPU; --arch=cpu needs neither", needed);
  print(text, "To link, as -o NAME.so and tcc run do",
        {seek("linker", findLinker), seek("runtime", findRuntimeArchive)});
  print(text, "To run", surveyRuntime());
  return llvm::all_of(needed, std::mem_fn(&Finding::isFound));
}

} // namespace tcc
