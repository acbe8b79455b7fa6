#include "tcc/Driver/Reproducer.h"

#include "tcc/Driver/ZipWriter.h"
#include "tcc/Formats/Limits.h"
#include "tcc/Formats/Pt2Archive.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Json.h"

#include <cmath>
#include <iomanip>
#include <set>
#include <utility>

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
    text << std::setprecision(std::numeric_limits<double>::max_digits10) << std::boolalpha;
    write(program, "", false);
  }

  std::string str() const { return text.str(); }

private:
  void write(const Json &value, const std::string &path, bool redacts) {
    if (value.isObject())
      return writeObject(value, path, redacts);
    if (value.isArray()) {
      const char *comma = "";
      text << "[";
      for (Json element : value.elements()) {
        text << std::exchange(comma, ",");
        write(element, path, redacts);
      }
      text << "]";
    } else if (value.isString()) {
      text << quoteJson(value.asString());
    } else if (value.isBool()) {
      text << value.asBool();
    } else if (value.isNumber()) {
      writeNumber(value);
    } else {
      text << "null";
    }
  }

  /// Then it is a size, and the guard must still hold.
  bool isInGuards(const Json &number) const {
    return guards.find(std::to_string(number.asInt())) != std::string::npos;
  }

  void writeNumber(const Json &value) {
    if (value.isInt())
      text << value.asInt();
    else if (double real = value.asDouble(); std::isfinite(real))
      text << std::showpoint << real;
    else
      text << (std::isnan(real) ? "NaN" : real < 0 ? "-Infinity" : "Infinity");
  }

  void writeObject(const Json &object, const std::string &path, bool redacts) {
    const char *comma = "";
    text << "{";
    for (const auto &[key, value] : object.members()) {
      text << std::exchange(comma, ",") << quoteJson(key) << ":";
      std::string inner = concatenate(path, "/", key);
      if (redacts && key == "as_string")
        text << R"("")";
      else if (redacts && (key == "as_float" || (key == "as_int" && !isInGuards(value))))
        text << "0";
      else
        write(value, inner,
              redacts || inner == "/graph_module/signature" ||
                  inner == "/graph_module/graph/inputs" || inner == "/graph_module/graph/outputs");
    }
    text << "}";
  }

  std::ostringstream text;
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
  std::string ties;
  for (const auto &[alias, name] : tiedTo)
    ties += concatenate(ties.empty() ? "" : ", ", quoteJson(alias), ": ", quoteJson(name));
  if (additions || !ties.empty())
    files[concatenate(archive.folder(), "extra/", Pt2Archive::additionsName)] =
        concatenate(R"({"ties": {)", ties, "}}");
  return zipOf(files);
}

} // namespace tcc
