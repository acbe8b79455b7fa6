#include "WeightSource.h"

#include "AdapterConfig.h"
#include "Checkpoint.h"
#include "FrozenBase.h"
#include "tcc/Formats/Paths.h"
#include "tcc/Support/AdapterNames.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Json.h"

#include <algorithm>

namespace fs = std::filesystem;

namespace tcc::runtime {

/// Also true of what is named or packed like one, so that the message is about .pt2 files.
static bool isProgram(const fs::path &path) {
  fs::path name = Pt2Archive::fileOf(path);
  if (std::error_code ignored; fs::is_fifo(name, ignored)) // It can be read only once.
    return false;
  MappedFile file(name);
  return startsLikeZip(file.bytes()) ? !TensorFile::canRead(ZipArchive(file.bytes(), name))
                                     : hasEnding(name, ".pt2");
}

WeightSource::WeightSource(const fs::path &path) : givenPath(path.string()) {
  fs::path file = weightsAt(path);
  folder = file.parent_path();
  if (hasEnding(file, ".json"))
    addIndex(file);
  else if (isProgram(file))
    archive.emplace(file);
  else
    addFile(files.emplace_back(file));
}

void WeightSource::addFile(const TensorFile &file) {
  // To name matching, a checkpoint's moments would look like weights under a wrapper's prefix.
  for (const auto &[name, entry] : file.tensors())
    if (!file.asSafetensors() || !isOnlyForResuming(*file.asSafetensors(), name))
      addTensor(name, entry);
}

void WeightSource::addIndex(const fs::path &path) {
  JsonDocument index(MappedFile(path).bytes(), path.string());
  std::map<std::string_view, const TensorFile *> shards;
  for (const auto &[name, shardName] : index.root()["weight_map"].members()) {
    const TensorFile *&shard = shards[shardName.asString()];
    if (!shard)
      shard = &files.emplace_back(path.parent_path() / shardName.asString());
    auto found = shard->tensors().find(name);
    require(found != shard->tensors().end(), path.string(), " puts ", name, " in ",
            shardName.asString(), ", which does not hold it");
    addTensor(found->first, found->second);
  }
}

void WeightSource::addTensor(const std::string &name, const TensorFile::Entry &entry) {
  // Published checkpoints keep names that transformers and PyTorch change as they load them.
  constexpr std::pair<std::string_view, std::string_view> renamings[] = {
      {"LayerNorm.gamma", "LayerNorm.weight"},
      {"LayerNorm.beta", "LayerNorm.bias"},
      {"weight_g", "parametrizations.weight.original0"},
      {"weight_v", "parametrizations.weight.original1"}};
  entries.insert_or_assign(name, &entry);
  for (auto [old, today] : renamings)
    if (name.ends_with(old))
      entries.emplace(concatenate(name.substr(0, name.size() - old.size()), today), &entry);
}

bool WeightSource::isWeightless() const {
  if (!archive)
    return false;
  const std::vector<Pt2Tensor> &tensors = archive->tensors();
  return std::ranges::any_of(tensors, &Pt2Tensor::isParameter) &&
         std::ranges::none_of(tensors, [](const Pt2Tensor &tensor) {
           return tensor.isSubclass || (tensor.isParameter && tensor.storageBytes > 0 &&
                                        !AdapterName(tensor.name).isOfAdapter());
         });
}

bool WeightSource::omitsBase() const {
  return std::ranges::any_of(files, [](const TensorFile &file) {
    return file.asSafetensors() && FrozenBase::isOmittedFrom(*file.asSafetensors());
  });
}

std::optional<std::pair<std::string, std::string>> WeightSource::adapterConfig() const {
  for (const TensorFile &file : files)
    if (const SafetensorsFile *checkpoint = file.asSafetensors())
      if (auto found = checkpoint->metadata().find(AdapterConfig::metadataKey);
          found != checkpoint->metadata().end())
        return std::pair(found->second, givenPath);
  fs::path beside = folder / adapterConfigName;
  if (std::error_code ignored;
      !fs::exists(beside, ignored) || std::ranges::none_of(names(), isInAdapterFile))
    return std::nullopt;
  return std::pair(std::string(MappedFile(beside).bytes()), beside.string());
}

bool WeightSource::isOutsideGraph(const std::string &name) {
  return archive && archive->programJson().find(quoteJson(name)) == std::string_view::npos;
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
  const TensorFile::Entry &entry = *entries.at(name);
  require(entry.problem.empty(), entry.problem);
  return entry.view;
}

} // namespace tcc::runtime
