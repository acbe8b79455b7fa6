#include "tcc/Driver/Reproducer.h"

#include "tcc/Driver/ZipWriter.h"
#include "tcc/Formats/Limits.h"
#include "tcc/Formats/Pt2Archive.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Json.h"
#include "tcc/Support/JsonWriter.h"

#include <set>

namespace tcc {
namespace {

using Files = std::map<std::string, std::string>;

/// Writes a program again, without the strings and Python numbers that were among its example
/// inputs. Those that an operator takes stay in its node.
class Redactor {
public:
  explicit Redactor(const Json &program) {
    if (std::optional<Json> code = program.find("guards_code"))
      for (Json guard : code->elements())
        guards += guard.asString();
    write(program, "", false);
  }

  std::string str() const { return json.str(); }

private:
  void write(const Json &value, const std::string &path, bool redacts) {
    if (value.isObject())
      json.object([&] { writeMembers(value, path, redacts); });
    else if (value.isArray())
      json.array(value.elements(), [&](const Json &element) { write(element, path, redacts); });
    else if (value.isString())
      json.value(value.asString());
    else if (value.isBool())
      json.value(value.asBool());
    else if (value.isInt())
      json.value(value.asInt());
    else if (value.isNumber())
      json.value(value.asDouble());
    else
      json.value(nullptr);
  }

  /// Then it is a size, and the guard must still hold.
  bool isInGuards(const Json &number) const {
    return guards.find(std::to_string(number.asInt())) != std::string::npos;
  }

  void writeMembers(const Json &object, const std::string &path, bool redacts) {
    for (const auto &[key, value] : object.members()) {
      json.value(key);
      std::string inner = concatenate(path, "/", key);
      if (redacts && key == "as_string")
        json.value("");
      else if (redacts && (key == "as_float" || (key == "as_int" && !isInGuards(value))))
        json.value(0);
      else
        write(value, inner,
              redacts || inner == "/graph_module/signature" ||
                  inner == "/graph_module/graph/inputs" || inner == "/graph_module/graph/outputs");
    }
  }

  JsonWriter json;
  std::string guards;
};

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
  // The archive's other programs play no part.
  std::erase_if(files, [&](const auto &file) {
    return file.first.starts_with(archive.folder() + "models/");
  });
  files[archive.programName()] =
      Redactor(JsonDocument(archive.programJson(), archive.programName()).root()).str();
  JsonWriter ties;
  ties.object([&] {
    ties.attributeObject("ties", [&] {
      for (const auto &[alias, name] : tiedTo)
        ties.attribute(alias, name);
    });
  });
  if (additions || !tiedTo.empty())
    files[concatenate(archive.folder(), "extra/", Pt2Archive::additionsName)] = ties.str();
  return zipOf(files);
}

} // namespace tcc
