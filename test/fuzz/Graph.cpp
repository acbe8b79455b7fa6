// An input is the path of an archive under test/inputs, a newline, and a program for that archive.
#include "Target.h"
#include "tcc/Driver/ZipWriter.h"
#include "tcc/Formats/Pt2Archive.h"
#include "tcc/Import/Import.h"

using namespace tcc;

namespace {

struct Unpacked {
  std::map<std::string, std::string> files;
  std::string programName;
};

std::map<std::string, Unpacked, std::less<>> unpackInputs() {
  std::map<std::string, Unpacked, std::less<>> archives;
  for (const auto &entry : std::filesystem::recursive_directory_iterator(TCC_TEST_INPUTS)) {
    if (entry.path().extension() != ".pt2")
      continue;
    Unpacked &archive = archives[entry.path().lexically_relative(TCC_TEST_INPUTS)];
    archive.programName = Pt2Archive(entry.path()).programName();
    ZipArchive zip(entry.path());
    for (const std::string &name : zip.names())
      archive.files[name] = zip.read(name);
  }
  return archives;
}

} // namespace

void tryInput(std::string_view bytes) {
  static auto archives = unpackInputs();
  auto [path, program] = llvm::StringRef(bytes).split('\n');
  auto found = archives.find(std::string_view(path));
  if (found == archives.end())
    return;
  auto &[files, programName] = found->second;
  files.at(programName) = program;

  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.getDiagEngine().registerHandler([](mlir::Diagnostic &) {});
  importProgram(context, fileWith(zipOf(files)), {.wantsGradients = true});
}
