#include "ImportFiles.h"

#include "StoredValues.h"
#include "tcc/Formats/Paths.h"
#include "tcc/Formats/Pt2Archive.h"
#include "tcc/Target/Identifiers.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace tcc {
namespace {

/// The stem of the file, or the program that "FILE:PROGRAM" chooses.
std::string nameAfter(const std::filesystem::path &path) {
  std::filesystem::path file = Pt2Archive::fileOf(path);
  std::string name =
      file == path ? path.stem().string() : path.native().substr(file.native().size() + 1);
  std::ranges::replace_if(name, std::not_fn(llvm::isAlnum), '_');
  return name;
}

std::vector<std::string> entryNamesOf(ArrayRef<ModelFile> files) {
  std::vector<std::string> names;
  for (const auto &[path, given] : files) {
    require(!hasEnding(path, ".mlir"), path.string(),
            " names its own entries, one for each public function; give it alone, with no NAME=");
    std::string name = !given.empty()      ? given
                       : files.size() == 1 ? prim::defaultEntryName.str()
                                           : nameAfter(path);
    require(isIdentifier(name), "'", name, "' cannot name an entry, which is a C function; write ",
            "NAME=", path.string());
    require(!llvm::is_contained(names, name), "two entries would be called '", name,
            "'; give each file a name of its own, as in NAME=", path.string());
    names.push_back(name);
  }
  return names;
}

/// A flag applies to each file that has what it names, and some file must.
class UnmatchedFlags {
public:
  void add(const std::string &flag, const std::string &entry, const std::string &message) {
    misses[flag].try_emplace(entry, message);
  }

  void requireMatched(size_t fileCount) const {
    for (const auto &[flag, byEntry] : misses) {
      if (byEntry.size() < fileCount)
        continue;
      std::string text = "a flag fits none of the entries";
      for (const auto &[entry, message] : byEntry)
        text += concatenate("\n  ", entry, ": ", message);
      fail(text);
    }
  }

private:
  std::map<std::string, std::map<std::string, std::string>> misses;
};

void moveInto(ModuleOp program, ModuleOp part) {
  for (NamedAttribute attribute : part->getDiscardableAttrs())
    if (!program->hasAttr(attribute.getName()))
      program->setAttr(attribute.getName(), attribute.getValue());
  program.getBody()->getOperations().splice(program.end(), part.getBody()->getOperations());
}

} // namespace

OwningOpRef<ModuleOp> importFiles(Session &session, ArrayRef<ModelFile> files,
                                  const ImportOptions &options) {
  std::vector<std::string> names = entryNamesOf(files);
  UnmatchedFlags unmatched;
  OwningOpRef<ModuleOp> program;
  for (auto [file, name] : llvm::zip_equal(files, names)) {
    ImportOptions own = options;
    own.entryName = name;
    if (program && options.trains) {
      own.wantsGradients = own.trains = own.becomesText = false;
      own.gradOutputs.reset();
    }
    if (files.size() > 1)
      own.onUnmatchedFlag = [&](const std::string &flag, const std::string &message) {
        unmatched.add(flag, own.entryName, message);
      };
    llvm::SaveAndRestore subject(session.subject, file.path.string());
    OwningOpRef<ModuleOp> part = importProgram(session.context(), file.path, own);
    if (!part)
      session.giveUp();
    if (program)
      moveInto(*program, *part);
    else
      program = std::move(part);
  }
  unmatched.requireMatched(files.size());
  if (files.size() > 1)
    compareStoredValues(*program, files);
  return program;
}

} // namespace tcc
