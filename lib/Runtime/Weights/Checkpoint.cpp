#include "Checkpoint.h"

#include "AdapterConfig.h"
#include "Distributed/Replicas.h"
#include "Failure.h"
#include "FrozenBase.h"
#include "tcc/Runtime/Hyperparameters.h"

#include <charconv>
#include <iterator>
#include <set>
#include <sstream>

namespace fs = std::filesystem;

namespace tcc::runtime {
namespace {

/// The second format adds the settings, and the third leaves out a frozen base. A file has the
/// earliest format that can hold it.
constexpr int formatVersion = 3;
constexpr std::string_view settingPrefix = "tcc.setting.";
constexpr const char *versionKey = "tcc.checkpoint";

/// PyTorch allows no module an empty name, so no key of a state_dict() starts with this.
constexpr char reservedStart = '.';

/// None for what a call never changes and state_dict() leaves out: that belongs to the .pt2 file.
std::vector<std::string> keysOf(const abi::Port &port) {
  if (isInStateDict(port))
    return namesOf(port);
  if (port.role == TCC_ROLE_HYPERPARAMETER)
    return {concatenate(reservedStart, "hyperparameter.", port.name)};
  if (!isModuleState(port))
    return {concatenate(reservedStart, port.name)};
  if (port.flags & TCC_PORT_UPDATED)
    return {concatenate(reservedStart, "buffer.", port.name)};
  return {};
}

int versionOf(const SafetensorsFile &file, const fs::path &path) {
  auto found = file.metadata().find(versionKey);
  require(found != file.metadata().end(), path.string(), " is not a checkpoint that tcc wrote; ",
          "load plain weights with --weights or tcc_model_load_weights");
  const std::string &text = found->second;
  int version = 0;
  const char *end = text.data() + text.size();
  if (std::from_chars(text.data(), end, version).ptr != end || version < 1 ||
      version > formatVersion)
    failWith(TCC_INCOMPATIBLE, path.string(), " has checkpoint format version ", text,
             ", but this runtime reads up to version ", formatVersion,
             "; load it with the tcc that wrote it");
  return version;
}

SafetensorsMetadata metadataOf(const abi::Program &program) {
  SafetensorsMetadata metadata;
  for (abi::Setting setting : program.settings)
    if (std::string_view(setting.flag).starts_with("--")) // The others bind no checkpoint.
      metadata[concatenate(settingPrefix, setting.flag)] = setting.value;
  metadata.emplace(versionKey, metadata.empty() ? "1" : "2");
  if (AdapterConfig adapter(program); !adapter.text.empty())
    metadata[AdapterConfig::metadataKey] = adapter.text;
  return metadata;
}

std::set<std::string> wordsOf(const SafetensorsMetadata &metadata, const std::string &key) {
  auto found = metadata.find(key);
  std::istringstream text(found == metadata.end() ? "" : found->second);
  return {std::istream_iterator<std::string>(text), {}};
}

/// What a setting has on one side and not on the other.
std::string describeSurplus(const std::set<std::string> &words,
                            const std::set<std::string> &others) {
  std::vector<std::string> surplus;
  std::ranges::set_difference(words, others, std::back_inserter(surplus));
  if (surplus.empty())
    return words.empty() ? "not given" : "without that";
  return concatenate("'", surplus.front(), "'",
                     surplus.size() > 1 ? concatenate(" and ", surplus.size() - 1, " more") : "");
}

std::vector<std::string> compareSettings(const SafetensorsMetadata &stored,
                                         const SafetensorsMetadata &own) {
  SafetensorsMetadata both = stored;
  both.insert(own.begin(), own.end());
  std::vector<std::string> differences;
  for (const auto &[key, value] : both) {
    std::set<std::string> there = wordsOf(stored, key), here = wordsOf(own, key);
    if (key.starts_with(settingPrefix) && there != here)
      differences.push_back(concatenate(key.substr(settingPrefix.size()), " is ",
                                        describeSurplus(there, here), " there, and ",
                                        describeSurplus(here, there), " in the model"));
  }
  return differences;
}

/// Whether only one of the file and the model may have this key. Between steps nothing is
/// accumulated, so accumulation may start or stop there, as when the number of ranks changes.
bool isOptional(std::string_view key, const SafetensorsFile &file, int version) {
  if (!key.starts_with(reservedStart))
    return false;
  std::string_view name = key.substr(1);
  if (name == abi::skippedStepsName || name == abi::skippedMicroBatchesName)
    return true;
  auto count = file.tensors().find(concatenate(reservedStart, abi::accumulatedName));
  bool isBetweenSteps = count == file.tensors().end() ||
                        count->second.view.storage.find_first_not_of('\0') == std::string::npos;
  if (name.starts_with(abi::lossPartPrefix))
    return isBetweenSteps || version == 1;
  return isBetweenSteps &&
         (name == abi::accumulatedName || name.starts_with(abi::accumulatorPrefix));
}

/// The bytes that `file` has for `tensor`. Throws if they do not fit.
std::string_view valueIn(const SafetensorsFile &file, const State::Tensor &tensor,
                         const std::vector<std::string> &keys) {
  std::optional<std::string_view> first;
  for (const std::string &key : keys) {
    auto found = file.tensors().find(key);
    require(found != file.tensors().end(), "'", key, "' is missing");
    const auto &[view, unsupportedType] = found->second;
    std::string type = unsupportedType.empty() ? formatType(view.layout.dtype, view.layout.sizes)
                                               : unsupportedType;
    require(type == tensor.type(), "'", key, "' is ", type, " there and ", tensor.type(),
            " in the model");
    require(!first || view.storage == *first, "'", key, "' differs from '", keys[0],
            "', which the model ties it to");
    first = view.storage;
  }
  if (tensor.port.role == TCC_ROLE_HYPERPARAMETER) {
    double value = 0;
    first.value().copy(reinterpret_cast<char *>(&value), sizeof value);
    checkHyperparameter(tensor.port.name, value);
  }
  return first.value();
}

/// Another model can differ in thousands of tensors.
std::string listSome(const std::vector<std::string> &problems) {
  constexpr size_t mostListed = 20;
  std::string text;
  for (const std::string &problem :
       std::span(problems).first(std::min(problems.size(), mostListed)))
    text += "\n  " + problem;
  if (problems.size() > mostListed)
    text += concatenate("\n  and ", problems.size() - mostListed, " more");
  return text;
}

void restore(const State &state, const fs::path &path) {
  SafetensorsFile file(path);
  int version = versionOf(file, path);

  std::vector<std::pair<const State::Tensor *, std::string_view>> values;
  std::vector<const State::Tensor *> absent, omitted;
  FrozenBase base(state);
  if (auto found = file.metadata().find(AdapterConfig::metadataKey); found != file.metadata().end())
    AdapterConfig(state.tables()).requireSameEffect(found->second, path.string());
  std::vector<std::string> problems;
  if (version > 1 && state.tables().settings.count > 0)
    problems = compareSettings(file.metadata(), metadataOf(state.tables()));
  std::set<std::string> expected;
  for (const State::Tensor &tensor : state.values()) {
    std::vector<std::string> keys = keysOf(tensor.port);
    if (keys.empty())
      continue;
    if (base.contains(tensor) && file.tensors().contains(FrozenBase::keyOf(tensor))) {
      expected.insert(FrozenBase::keyOf(tensor));
      omitted.push_back(&tensor);
      continue;
    }
    expected.insert(keys.begin(), keys.end());
    tensor.address(); // Throws if there is no memory to load into.
    if (!file.tensors().contains(keys[0]) && isOptional(keys[0], file, version)) {
      absent.push_back(&tensor);
      continue;
    }
    try {
      values.emplace_back(&tensor, valueIn(file, tensor, keys));
    } catch (const Error &error) {
      problems.emplace_back(error.what());
    }
  }
  for (const auto &named : file.tensors())
    if (!expected.contains(named.first) && !isOptional(named.first, file, version))
      problems.push_back(concatenate("'", named.first, "' is not in the model"));
  require(problems.empty(), path.string(),
          " is a checkpoint of another model, or of other training flags:", listSome(problems),
          "\nResume with the flags that wrote it. To take only its weights, load it with --weights "
          "or tcc_model_load_weights.");
  base.requireSame(omitted, file, path.string());

  for (auto [tensor, bytes] : values)
    state.restore(*tensor, bytes);
  for (const State::Tensor *tensor : absent)
    state.reset(*tensor);
}

using Reader = std::function<std::string(const State::Tensor &)>;

void write(const State &state, const fs::path &path, const Reader &read) {
  std::vector<TensorToWrite> tensors;
  SafetensorsMetadata metadata = metadataOf(state.tables());
  FrozenBase base(state);
  for (const State::Tensor &tensor : state.values()) {
    if (base.contains(tensor)) {
      metadata[versionKey] = "3";
      tensors.push_back({FrozenBase::keyOf(tensor), DType::I64, {}, [&read, &tensor] {
                           return FrozenBase::digestOf(read(tensor));
                         }});
      continue;
    }
    for (std::string &key : keysOf(tensor.port))
      tensors.push_back({std::move(key), dtypeOf(tensor.port), tensor.shape,
                         [&read, &tensor] { return read(tensor); }});
  }
  failingWith(TCC_CANNOT_WRITE,
              [&] { writeSafetensors(path, std::move(tensors), metadata, Durability::OnDisk); });
}

/// Each rank has accumulated gradients of its own, and a checkpoint holds one set.
void requireWholeStep(const State &state, bool allRanksAsk) {
  auto most = static_cast<double>(state.counter(abi::accumulatedName).value_or(0));
  if (allRanksAsk)
    state.group()->combine({&most, 1}, abi::RankReduction::Max);
  if (most > 0)
    failWith(TCC_NOT_READY, "the ranks hold gradients of micro-batches; save after a step");
}

/// Rank 0 asks for one tensor at a time, by its number, and at the end says how it went.
void writeSharded(const State &state, const fs::path &path) {
  constexpr double written = -1, notWritten = -2, listening = -3;
  Group &group = *state.group();
  auto tell = [&](double word) {
    group.combine({&word, 1}, abi::RankReduction::Max);
    return word;
  };
  if (group.rank() != 0) {
    double word = tell(listening);
    while (word >= 0) {
      gatherShards(state, state.values()[static_cast<size_t>(word)], /*isWanted=*/false);
      word = tell(listening);
    }
    if (word != written)
      failWith(TCC_CANNOT_WRITE, "rank 0 could not write the checkpoint");
    return;
  }
  try {
    write(state, path, [&](const State::Tensor &tensor) {
      if (!tensor.isSharded())
        return state.store(tensor);
      tell(static_cast<double>(&tensor - state.values().data()));
      return gatherShards(state, tensor);
    });
  } catch (const Error &) {
    tell(notWritten);
    throw;
  }
  tell(written);
}

} // namespace

void saveCheckpoint(const State &state, const fs::path &path) {
  bool isSharded =
      state.hasReplicas() && std::ranges::any_of(state.values(), &State::Tensor::isSharded);
  if (state.hasReplicas())
    requireWholeStep(state, isSharded);
  if (isSharded)
    return writeSharded(state, path);
  write(state, path, [&](const State::Tensor &tensor) { return state.store(tensor); });
}

void loadCheckpoint(State &state, const fs::path &path) {
  failingWith(TCC_BAD_WEIGHTS, [&] { restore(state, path); });
  state.markResumed();
}

bool isOnlyForResuming(const SafetensorsFile &file, std::string_view key) {
  return key.starts_with(reservedStart) && file.metadata().contains(versionKey);
}

} // namespace tcc::runtime
