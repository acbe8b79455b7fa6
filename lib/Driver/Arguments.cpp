#include "Arguments.h"

#include "tcc/Driver/Registration.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Files.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/Timing.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/StringSaver.h"

using llvm::StringRef;

namespace tcc {

Arguments::Arguments(const std::vector<std::string> &given) {
  for (const std::string &word : given)
    add(word, 0);
}

void Arguments::add(const std::string &word, int depth) {
  constexpr int deepest = 16;
  StringRef rest = word;
  StringRef flag = rest.split('=').first;
  if (rest.consume_front("@")) {
    require(depth < deepest, "the response file ", rest.str(), " includes itself");
    MappedFile file(responseFiles.emplace_back(rest.str()));
    StringRef text = file.bytes();
    text.consume_front("\xEF\xBB\xBF");
    llvm::BumpPtrAllocator allocator;
    llvm::StringSaver saver(allocator);
    llvm::SmallVector<const char *> words;
    llvm::cl::TokenizeGNUCommandLine(text, saver, words);
    for (const char *inner : words)
      add(inner, depth + 1);
  } else if (rest.starts_with("--mlir-")) {
    mlirFlags.push_back(word);
  } else if (rest == "-MD") {
    own.emplace_back("--write-depfile");
  } else if (rest.consume_front("-MF")) {
    own.emplace_back("--depfile");
    if (!rest.empty())
      own.push_back(rest.str());
  } else {
    // CLI11 would take the next word as the value.
    require(!rest.starts_with("--") || rest != flag.str() + "=", flag.str(), " needs a value");
    own.push_back(word);
  }
}

void applyMlirFlags(const std::vector<std::string> &flags) {
  registerPasses();
  mlir::registerAsmPrinterCLOptions();
  mlir::registerMLIRContextCLOptions();
  mlir::registerPassManagerCLOptions();
  mlir::registerDefaultTimingManagerCLOptions();

  std::vector<const char *> words = {"tcc"};
  for (const std::string &flag : flags) {
    StringRef name = StringRef(flag).split('=').first;
    require(llvm::cl::getRegisteredOptions().contains(name.drop_front(2)), "unknown flag ",
            name.str(), "; tcc-opt --help lists those of MLIR");
    words.push_back(flag.c_str());
  }
  require(llvm::cl::ParseCommandLineOptions(static_cast<int>(words.size()), words.data(), "",
                                            &llvm::errs()),
          "an MLIR flag has a wrong value");
}

} // namespace tcc
