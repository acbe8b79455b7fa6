#include "tcc/Runtime/Inspect.h"

#include "Messages.h"
#include "tcc/Driver/Compile.h"
#include "tcc/Formats/Paths.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Files.h"
#include "tcc/Target/Scratch.h"

#include "llvm/Object/ObjectFile.h"

#include <dlfcn.h>

#include <ostream>

namespace tcc {

/// Flags with which `object` links although its custom ops are missing. Nothing will call them.
static std::vector<std::string> placeholdersForCustomOps(std::string_view object) {
  auto file = llvm::object::ObjectFile::createObjectFile({llvm::StringRef(object), ""});
  if (!file)
    fail("it is not an object file: ", llvm::toString(file.takeError()));
  std::vector<std::string> flags;
  bool isModel = false;
  for (const llvm::object::SymbolRef &symbol : (*file)->symbols()) {
    llvm::StringRef name = llvm::expectedToOptional(symbol.getName()).value_or("");
    uint32_t kind = llvm::expectedToOptional(symbol.getFlags()).value_or(0);
    isModel |= name == abi::libraryProgramSymbol;
    bool isPlain = llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; });
    if ((kind & llvm::object::SymbolRef::SF_Undefined) && isPlain && !name.empty() &&
        !name.starts_with("tcc_") && !name.starts_with("_") &&
        !dlsym(RTLD_DEFAULT, name.str().c_str()))
      flags.push_back(concatenate("-Wl,--defsym=", name.str(), "=tcc_last_error"));
  }
  require(isModel, "it holds no model that tcc compiled");
  return flags;
}

bool inspect(CompileOptions options, std::ostream &text, std::ostream &messages) {
  return attempt(messages, [&] {
    Scratch scratch;
    std::filesystem::path file = options.firstModel();
    if (!isCompiledLibrary(file) && !hasEnding(file, ".o")) {
      options.name = file.stem().string();
      options.output = file = scratch.pathOf("model.o");
      if (!compile(options, messages))
        throw AlreadyReported();
    }
    MappedFile compiled(file);
    try {
      if (!isCompiledLibrary(file))
        file = scratch.write(
            "model.so",
            linkSharedLibrary(compiled.bytes(), placeholdersForCustomOps(compiled.bytes())));
      text << describeLibrary(file);
    } catch (const Error &error) {
      fail("cannot inspect ", options.firstModel().string(), ": ", error.what());
    }
  });
}

} // namespace tcc
