#include "tcc/Support/Pt2Archive.h"

#include "PickledTensors.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Json.h"

#include <algorithm>
#include <tuple>

namespace fs = std::filesystem;

namespace tcc {
namespace {

constexpr std::string_view howToExport =
    "make one with torch.export.save(torch.export.export(model, example_inputs), \"model.pt2\")";
/// Up to PyTorch 2.7, the archive has no folders.
constexpr std::string_view flatProgramEntry = "serialized_exported_program.json";

/// Names the commonest files that are mistaken for a .pt2, before the zip reader sees them.
fs::path checkedForZip(const fs::path &path) {
  std::error_code ignored;
  if (fs::is_fifo(path, ignored))
    return path; // It can be read only once.
  MappedFile file(path);
  std::string_view bytes = file.bytes();
  if (bytes.starts_with("PK"))
    return path;
  require(!bytes.starts_with("version https://git-lfs"), path.string(),
          " is a Git LFS pointer, not a .pt2 file; fetch the file with `git lfs pull`");
  std::string_view what = "is not a .pt2 file";
  if (bytes.empty())
    what = "is empty, not a .pt2 file";
  else if (bytes.size() > 8 && bytes.substr(8).starts_with("{\""))
    what = "is a safetensors file, which holds weights and no program, not a .pt2 file";
  fail(path.string(), " ", what, "; ", howToExport);
}

/// The folder, with its slash, of the first file of this name.
std::optional<std::string> folderHolding(const ZipArchive &zip, std::string_view file) {
  for (const std::string &name : zip.names())
    if (fs::path(name).filename() == file)
      return name.substr(0, name.size() - file.size());
  return std::nullopt;
}

void requireLittleEndian(ZipArchive &zip, const std::string &folder, const std::string &path) {
  if (std::string order = folder + "byteorder"; zip.contains(order))
    require(zip.read(order).starts_with("little"), path,
            " was saved on a big-endian machine, which is not supported");
}

int64_t staticSize(const Json &size) { return size["as_int"].asInt(); }

std::vector<int64_t> staticSizes(const Json &list) {
  std::vector<int64_t> sizes;
  for (Json size : list.elements())
    sizes.push_back(staticSize(size));
  return sizes;
}

} // namespace

DType dtypeFromPt2(int64_t code) {
  using enum DType;
  static const std::map<int64_t, DType> supported = {
      {1, U8},  {2, I8},  {3, I16},   {4, I32},   {5, I64},     {6, F16},
      {7, F32}, {8, F64}, {12, Bool}, {13, BF16}, {29, F8E4M3}, {30, F8E5M2}};
  static const std::map<int64_t, std::string_view> unsupported = {
      {9, "complex32"},       {10, "complex64"},       {11, "complex128"},
      {28, "uint16"},         {31, "float8_e4m3fnuz"}, {32, "float8_e5m2fnuz"},
      {33, "float8_e8m0fnu"}, {34, "uint32"},          {35, "uint64"}};
  if (auto found = supported.find(code); found != supported.end())
    return found->second;
  if (auto found = unsupported.find(code); found != unsupported.end())
    fail("the element type torch.", found->second, " is not supported");
  fail("the element type numbered ", code, " is not supported");
}

void requireKnownSchema(const Json &program) {
  constexpr int64_t oldest = 5, newest = 8;
  Json version = program["schema_version"];
  int64_t major = version.isInt() ? version.asInt() : version["major"].asInt();
  if (major >= oldest && major <= newest)
    return;
  std::optional<Json> release = program.find("torch_version");
  fail("the file has export schema ", major,
       version.isInt() ? "" : concatenate(".", version["minor"].asInt()),
       release ? concatenate(", from PyTorch ", release->asString()) : "",
       ", and tcc reads schemas ", oldest, " to ", newest, "; export it with PyTorch 2.4 to 2.14",
       major > newest ? ", or use a newer tcc" : "");
}

Pt2Archive::Pt2Archive(const fs::path &path) : path(path.string()), zip(checkedForZip(path)) {
  findProgram();
  try {
    readTensors();
  } catch (const Error &) {
    // Another schema may store its tensors otherwise, and is then the better thing to report.
    JsonDocument program(programJson(), this->path + ": " + programEntry);
    if (program.root().find("schema_version"))
      requireKnownSchema(program.root());
    throw;
  }
  findTies();
}

void Pt2Archive::readTensors() {
  requireLittleEndian(zip, topFolder, path);
  if (modelName.empty()) {
    readPickle(topFolder + "serialized_state_dict.pt");
    readPickle(topFolder + "serialized_constants.pt");
    return;
  }
  for (const char *kind : {"weights", "constants"}) {
    std::string folder = concatenate(topFolder, "data/", kind, "/");
    if (std::string pickle = folder + modelName + ".pt"; zip.contains(pickle))
      readPickle(pickle);
    else
      readConfig(folder, kind);
  }
}

void Pt2Archive::readPickle(const std::string &entry, const std::string &owner) {
  if (zip.sizeOf(entry) == 0)
    return;
  std::string where = path + ": " + entry;
  ZipArchive &inner = nested.try_emplace(entry, zip.read(entry), where).first->second;
  std::string folder = folderHolding(inner, "data.pkl").value_or("");
  requireLittleEndian(inner, folder, path);
  std::string_view pickle = inner.read(folder + "data.pkl");
  std::vector<Pt2Tensor> tensors;
  try {
    tensors = owner.empty() ? readPickledTensors(pickle) : readPickledSubclass(pickle, owner);
  } catch (const Error &error) {
    fail(where, ": ", error.what());
  }
  for (Pt2Tensor &tensor : tensors) {
    if (!tensor.storage.empty() && tensor.problem.empty()) {
      std::string storage = concatenate(folder, "data/", tensor.storage);
      tensor.storage = concatenate(entry, "/", storage);
      checkExtent(tensor, inner.sizeOf(storage));
    }
    add(std::move(tensor));
  }
}

/// A pickle that is something else matters only if the graph uses it, so that is no error here.
void Pt2Archive::readSubclass(Pt2Tensor &tensor) {
  try {
    readPickle(tensor.storage, tensor.name);
    tensor.isSubclass = true;
  } catch (const Error &error) {
    tensor.problem += concatenate(" that tcc cannot read (", error.what(), ")");
  }
}

/// PyTorch 2.6 and 2.7 repeat some parameters among the constants.
void Pt2Archive::add(Pt2Tensor tensor) {
  if (indexByName.emplace(tensor.name, listed.size()).second)
    listed.push_back(std::move(tensor));
}

TensorView Pt2Archive::read(const Pt2Tensor &tensor) {
  for (auto &[entry, inner] : nested)
    if (tensor.storage.starts_with(entry + "/"))
      return {tensor.layout, inner.read(tensor.storage.substr(entry.size() + 1))};
  return {tensor.layout, zip.read(tensor.storage)};
}

std::optional<std::string_view> Pt2Archive::extraFile(std::string_view name) {
  for (const char *folder : {"extra/", "extra_files/"})
    if (std::string entry = concatenate(topFolder, folder, name); zip.contains(entry))
      return zip.read(entry);
  return std::nullopt;
}

void Pt2Archive::findProgram() {
  std::vector<std::string> names = zip.names();
  std::string programs;
  int programCount = 0;
  for (const std::string &name : names) {
    fs::path entry(name);
    fs::path top = entry.parent_path().parent_path();
    if (entry.extension() != ".json" || entry.parent_path().filename() != "models" ||
        !zip.contains((top / "archive_format").string()))
      continue;
    programEntry = name;
    modelName = entry.stem().string();
    topFolder = (top / "").string();
    programs += (programCount++ ? ", " : "") + modelName;
  }
  require(programCount <= 1, path, " holds several programs (", programs,
          "); save the one to compile with torch.export.save");
  if (programCount == 1)
    return;
  if (std::optional<std::string> folder = folderHolding(zip, flatProgramEntry)) {
    topFolder = *folder;
    programEntry = concatenate(topFolder, flatProgramEntry);
    return;
  }

  auto holds = [&](std::string_view part) {
    return std::ranges::any_of(
        names, [&](const std::string &name) { return name.find(part) != std::string::npos; });
  };
  std::string_view what = "a zip archive that holds no exported program";
  if (holds("data/aotinductor/"))
    what = "an AOTInductor package, which is already compiled";
  else if (holds("/constants.pkl"))
    what = "a TorchScript archive";
  else if (holds("/data.pkl"))
    what = "a torch.save checkpoint";
  fail(path, " is ", what, ", not a .pt2 file from torch.export; ", howToExport);
}

void Pt2Archive::readConfig(const std::string &folder, const std::string &kind) {
  std::string entry = concatenate(folder, modelName, "_", kind, "_config.json");
  JsonDocument document(zip.read(entry), path + ": " + entry);
  for (const auto &[name, config] : document.root()["config"].members()) {
    Pt2Tensor tensor;
    tensor.name = name;
    tensor.storage = folder + std::string(config["path_name"].asString());
    describe(tensor, config);
    if (config.find("tensor_meta") && config["use_pickle"].asBool())
      readSubclass(tensor);
    add(std::move(tensor));
  }
}

void Pt2Archive::describe(Pt2Tensor &tensor, const Json &config) const {
  tensor.isParameter = config["is_param"].asBool();
  std::optional<Json> meta = config.find("tensor_meta");
  if (!meta || config["use_pickle"].asBool()) {
    tensor.problem = "it is a pickled tensor subclass or custom object";
    return;
  }
  int64_t dtypeCode = (*meta)["dtype"].asInt();
  try {
    tensor.layout.dtype = dtypeFromPt2(dtypeCode);
  } catch (const Error &error) {
    tensor.problem = error.what();
    return;
  }
  tensor.layout.sizes = staticSizes((*meta)["sizes"]);
  tensor.layout.strides = staticSizes((*meta)["strides"]);
  tensor.layout.offset = staticSize((*meta)["storage_offset"]);
  tensor.requiresGrad = (*meta)["requires_grad"].asBool();
  checkExtent(tensor, zip.sizeOf(tensor.storage));
}

void Pt2Archive::checkExtent(Pt2Tensor &tensor, uint64_t present) const {
  uint64_t needed = 0;
  try {
    needed = tensor.layout.storageBytes();
  } catch (const Error &error) {
    fail(path, " is damaged: in ", tensor.name, ", ", error.what());
  }
  tensor.hasData = present > 0 || needed == 0;
  require(!tensor.hasData || needed <= present, path, " is damaged: ", tensor.name, " needs ",
          needed, " bytes, but ", tensor.storage, " has ", present);
}

void Pt2Archive::findTies() {
  using Sizes = std::vector<int64_t>;
  std::map<std::tuple<std::string, DType, int64_t, Sizes, Sizes>, std::string> firstWithView;
  for (Pt2Tensor &tensor : listed) {
    const TensorLayout &layout = tensor.layout;
    if (!tensor.hasData || layout.elementCount() == 0)
      continue;
    auto [first, isNew] = firstWithView.try_emplace(
        {tensor.storage, layout.dtype, layout.offset, layout.sizes, layout.strides}, tensor.name);
    if (!isNew)
      tensor.tiedTo = first->second;
  }
}

const Pt2Tensor *Pt2Archive::find(std::string_view name) const {
  auto found = indexByName.find(name);
  return found == indexByName.end() ? nullptr : &listed[found->second];
}

} // namespace tcc
