#include "WeightSource.h"

#include "Checkpoint.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Json.h"

#include <algorithm>

namespace fs = std::filesystem;

namespace tcc::runtime {
namespace {

constexpr std::string_view howToConvert =
    "convert it with safetensors.torch.save_file(torch.load(path), \"model.safetensors\")";

bool isPickled(const fs::path &file) {
  fs::path extension = file.extension();
  return extension == ".bin" || extension == ".pt" || extension == ".pth" || extension == ".ckpt";
}

/// Hugging Face's usual names come first; then the only index; then the only safetensors file.
fs::path weightsInFolder(const fs::path &folder) {
  std::error_code error;
  for (const char *name : {"model.safetensors", "model.safetensors.index.json"})
    if (fs::exists(folder / name, error))
      return folder / name;

  std::vector<fs::path> files(fs::directory_iterator(folder, error), {});
  require(!error, "cannot read ", folder.string(), ": ", error.message());
  std::ranges::sort(files);
  for (std::string_view ending : {".safetensors.index.json", ".safetensors"}) {
    std::vector<fs::path> found;
    std::ranges::copy_if(files, std::back_inserter(found),
                         [&](const fs::path &file) { return file.native().ends_with(ending); });
    if (found.size() > 1)
      fail(folder.string(), " holds several sets of weights, such as ", found[0].filename(),
           " and ", found[1].filename(), ", and no index of them; name the files to load");
    if (!found.empty())
      return found[0];
  }
  if (auto pickled = std::ranges::find_if(files, isPickled); pickled != files.end())
    fail(folder.string(), " holds no safetensors file, only the pickled ", pickled->filename(),
         "; ", howToConvert);
  fail(folder.string(), " holds no safetensors file");
}

} // namespace

WeightSource::WeightSource(const fs::path &path) : givenPath(path.string()) {
  std::error_code ignored;
  openFile(fs::is_directory(path, ignored) ? weightsInFolder(path) : path);
}

void WeightSource::openFile(const fs::path &path) {
  MappedFile file(Pt2Archive::fileOf(path));
  if (path.extension() == ".json")
    return addIndex(path);
  try {
    if (file.bytes().starts_with("PK\3\4") || path.extension() == ".pt2")
      archive.emplace(path);
    else
      addFile(files.emplace_back(path));
  } catch (const Error &) {
    require(!isPickled(path), path.string(), " is neither safetensors nor an exported program. ",
            "If it is from torch.save, ", howToConvert);
    throw;
  }
}

void WeightSource::addFile(const SafetensorsFile &file) {
  // To name matching, a checkpoint's moments would look like weights under a wrapper's prefix.
  for (const auto &[name, entry] : file.tensors())
    if (!isOnlyForResuming(file, name))
      addTensor(name, entry);
}

void WeightSource::addIndex(const fs::path &path) {
  JsonDocument index(MappedFile(path).bytes(), path.string());
  std::map<std::string_view, const SafetensorsFile *> shards;
  for (const auto &[name, shardName] : index.root()["weight_map"].members()) {
    const SafetensorsFile *&shard = shards[shardName.asString()];
    if (!shard)
      shard = &files.emplace_back(path.parent_path() / shardName.asString());
    auto found = shard->tensors().find(name);
    require(found != shard->tensors().end(), path.string(), " puts ", name, " in ",
            shardName.asString(), ", which does not hold it");
    addTensor(found->first, found->second);
  }
}

void WeightSource::addTensor(const std::string &name, const SafetensorsFile::Entry &entry) {
  entries.insert_or_assign(name, &entry);
  // BERT's checkpoints keep TensorFlow's names, which transformers changes as it loads them.
  for (std::string_view old : {"LayerNorm.gamma", "LayerNorm.beta"})
    if (name.ends_with(old))
      entries.emplace(
          name.substr(0, name.rfind('.')) + (old.ends_with("gamma") ? ".weight" : ".bias"), &entry);
}

std::vector<std::string> WeightSource::names() const {
  std::vector<std::string> result;
  if (archive)
    for (const Pt2Tensor &tensor : archive->tensors())
      result.push_back(tensor.name);
  for (const auto &named : entries)
    result.push_back(named.first);
  std::ranges::sort(result);
  return result;
}

bool WeightSource::hasData(const std::string &name) const {
  return !archive || archive->find(name)->hasData;
}

TensorView WeightSource::read(const std::string &name) {
  if (archive)
    return archive->read(*archive->find(name));
  const SafetensorsFile::Entry &entry = *entries.at(name);
  require(entry.unsupportedType.empty(), "its element type ", entry.unsupportedType,
          " is not supported");
  return entry.view;
}

} // namespace tcc::runtime
