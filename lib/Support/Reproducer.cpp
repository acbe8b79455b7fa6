#include "tcc/Support/Reproducer.h"

#include "tcc/Support/Error.h"
#include "tcc/Support/Json.h"
#include "tcc/Support/Limits.h"
#include "tcc/Support/Pt2Archive.h"
#include "tcc/Support/ZipWriter.h"

#include <set>

namespace tcc {
namespace {

using Files = std::map<std::string, std::string>;

/// Keeps what describes tensors, and empties the rest. `literals` are storages, under `prefix`.
Files emptied(ZipArchive &zip, const std::string &folder, const std::string &prefix,
              const std::set<std::string> &literals, const std::set<std::string> &archives) {
  Files files;
  for (const std::string &name : zip.names()) {
    std::string file = std::filesystem::path(name).filename();
    bool isExtra = name.starts_with(folder + "extra/") || name.starts_with(folder + "extra_files/");
    bool describes = name.ends_with(".json") || file == "data.pkl" || file == "archive_format" ||
                     file == "byteorder" || file.ends_with("version");
    if (archives.contains(prefix + name)) {
      ZipArchive inner(zip.readArchive(name), name);
      files[name] = zipOf(emptied(inner, "", name + "/", literals, {}));
    } else if (!isExtra) {
      files[name] = describes || literals.contains(prefix + name)
                        ? zip.read(name, limits::unpackedBytes)
                        : "";
    }
  }
  return files;
}

} // namespace

std::string withoutWeights(const std::filesystem::path &model) {
  Pt2Archive archive(model);
  std::set<std::string> literals;
  std::map<std::string, std::string> tiedTo;
  std::optional<std::string_view> additions = archive.extraFile(Pt2Archive::additionsName);
  if (additions) {
    JsonDocument document(*additions, Pt2Archive::additionsName);
    for (const auto &[alias, name] : document.root()["ties"].members())
      tiedTo[std::string(alias)] = name.asString();
  }
  for (const Pt2Tensor &tensor : archive.tensors()) {
    if (tensor.isLiteral())
      literals.insert(tensor.storage);
    // A pickle tells its ties without data.
    if (!tensor.tiedTo.empty() && tensor.object.empty() && tensor.isParameter &&
        archive.find(tensor.tiedTo)->isParameter)
      tiedTo[tensor.name] = tensor.tiedTo;
  }

  ZipArchive zip(Pt2Archive::fileOf(model));
  Files files = emptied(zip, archive.folder(), "", literals, archive.innerArchives());
  std::string ties;
  for (const auto &[alias, name] : tiedTo)
    ties += concatenate(ties.empty() ? "" : ", ", quoteJson(alias), ": ", quoteJson(name));
  if (additions || !ties.empty())
    files[concatenate(archive.folder(), "extra/", Pt2Archive::additionsName)] =
        concatenate(R"({"ties": {)", ties, "}}");
  return zipOf(files);
}

} // namespace tcc
