#include "WeightSource.h"

#include "Checkpoint.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Json.h"
#include "tcc/Support/Paths.h"

#include <algorithm>

namespace fs = std::filesystem;

namespace tcc::runtime {

WeightSource::WeightSource(const fs::path &path) : givenPath(path.string()) {
  openFile(weightsAt(path));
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
    rejectPickledWeights(path);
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
