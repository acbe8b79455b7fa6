#include "Model.h"

#include "tcc/Formats/Safetensors.h"
#include "tcc/Runtime/Hyperparameters.h"
#include "tcc/Support/Printable.h"

#include <algorithm>
#include <ostream>

namespace fs = std::filesystem;

namespace tcc::running {

Model::Model(const Api &api, const RunOptions &options, const Entries &entries, Ports &ports,
             std::vector<int64_t> sizes, std::ostream &notes)
    : api(api), options(options), notes(notes), ports(ports), sizes(std::move(sizes)) {
  openDevice();
  if (options.threadRank.count > 1)
    joinThreads();
  create();
  allocate(entries);
}

void Model::openDevice() {
  bool isAuto = choosesDevice(options.backend);
  tcc_device *opened = nullptr;
  int ordinal =
      api.usesRanks() && options.threadRank.count == 0 ? TCC_RANK_DEVICE : options.threadRank.rank;
  api.check(api.tcc_device_open(isAuto ? TCC_BACKEND_AUTO : options.backend, ordinal, &opened));
  ownDevice.reset(opened);
  if (!isAuto)
    return;
  tcc_backend backend = api.tcc_device_backend(opened);
  notes << (backend == TCC_BACKEND_SIM   ? "tcc: no GPU found; running in the simulator: "
            : backend == TCC_BACKEND_CPU ? "tcc: running on the CPU: "
                                         : "tcc: running on the GPU: ")
        << api.tcc_device_description(opened) << "\n";
}

void Model::joinThreads() {
  tcc_group_options settings = TCC_GROUP_OPTIONS_INIT;
  settings.device = device();
  settings.rank = options.threadRank.rank;
  settings.size = options.threadRank.count;
  tcc_group *joined = nullptr;
  api.check(api.tcc_group_join(&settings, &joined));
  group.reset(joined);
}

void Model::create() {
  tcc_options settings = TCC_OPTIONS_INIT;
  settings.device = device();
  settings.group = group.get();
  tcc_model *created = nullptr;
  api.check(api.tcc_model_create(api.program, &settings, &created));
  model.reset(created);
  if (const char *mismatch =
          api.tcc_model_tuning_mismatch ? api.tcc_model_tuning_mismatch(created) : nullptr)
    notes << "tcc: warning: " << printable(mismatch) << "\n";

  loadWeights();
  if (!options.resume.empty())
    api.check(api.tcc_model_load_checkpoint(created, options.resume.c_str()));
  if (options.seed)
    applySeed(*options.seed);
  for (bool ofOneGroup : {false, true}) // "lr" sets all groups, so "group1.lr" must follow it.
    for (const auto &[name, value] : options.hyperparameters)
      if (ofOneGroup == (runtime::withoutGroup(name) != name))
        api.check(api.tcc_model_set_hyperparameter(created, name.c_str(), value, nullptr));
}

void Model::loadWeights() const {
  std::vector<const char *> paths;
  paths.reserve(options.weights.size());
  for (const fs::path &path : options.weights)
    paths.push_back(path.c_str());
  // A checkpoint may be the only source of the parameters. Resuming checks it more strictly.
  bool resumes = !options.resume.empty();
  if (resumes)
    paths.push_back(options.resume.c_str());
  uint64_t flags = (options.partialWeights || resumes ? TCC_WEIGHTS_PARTIAL : 0) |
                   (options.separateWeights ? TCC_WEIGHTS_SEPARATE : 0);
  auto count = static_cast<int>(paths.size());
  api.check(api.tcc_model_load_weights_with_flags
                ? api.tcc_model_load_weights_with_flags(model.get(), paths.data(), count, flags)
                : api.tcc_model_load_weights(model.get(), paths.data(), count));
}

/// A resumed run with the seed that it started from goes on where its numbers stopped.
void Model::applySeed(uint64_t seed) const {
  if (std::ranges::none_of(ports, [](const Port &p) { return p.info.role == TCC_ROLE_RANDOM; })) {
    notes << "tcc: warning: --seed changes nothing, because the model draws no random numbers\n";
    return;
  }
  std::string_view bytes(reinterpret_cast<const char *>(&seed), sizeof seed);
  if (options.resume.empty() ||
      !SafetensorsFile(options.resume).tensors().at(".random").view.storage.starts_with(bytes))
    api.check(api.tcc_model_set_seed(model.get(), seed));
}

/// Closing the device frees what this allocates.
void Model::allocate(const Entries &entries) {
  tcc_memory_info memory{sizeof memory};
  if (int entry = entries.primary.index; !entries.areAll) {
    api.check(api.tcc_model_reserve_entry(handle(), entry, sizes.data()));
    api.check(api.tcc_program_entry_memory(api.programOn(device()), entry, sizes.data(), &memory));
  } else {
    api.check(api.tcc_model_reserve(handle(), sizes.data()));
    api.check(api.tcc_program_memory(api.programOn(device()), sizes.data(), &memory));
  }
  for (Port &port : ports) {
    const tcc_port_info &subject = port.subject();
    if (subject.role == TCC_ROLE_INPUT || subject.role == TCC_ROLE_OUTPUT)
      api.check(api.tcc_device_allocate(device(), port.bytes, &port.memory));
    else if (isModuleState(subject))
      api.check((port.primal ? api.tcc_model_gradient
                             : api.tcc_model_state)(handle(), subject.name, &port.memory, nullptr));
  }
  api.check(api.tcc_device_allocate(device(), memory.saved_bytes, &saved));
}

std::vector<void *> Model::argumentsOf(const Entry &entry) const {
  std::vector<void *> arguments;
  arguments.reserve(entry.argumentPorts.size());
  for (int port : entry.argumentPorts)
    arguments.push_back(portAt(ports, port).memory);
  return arguments;
}

void Model::call(const Entry &entry) const {
  api.check(api.tcc_model_call(handle(), entry.index, argumentsOf(entry).data(), sizes.data(),
                               saved, nullptr));
  api.check(api.tcc_model_check(handle(), nullptr));
}

double Model::timeCall(const Entry &entry) const {
  double seconds = 0;
  api.check(api.tcc_model_time_call(handle(), entry.index, argumentsOf(entry).data(), sizes.data(),
                                    saved, nullptr, &seconds));
  api.check(api.tcc_model_check(handle(), nullptr));
  return seconds;
}

void Model::upload(const Port &port, std::string_view bytes) const {
  api.check(api.tcc_device_upload(device(), port.memory, bytes.data(), port.bytes, nullptr));
}

std::string Model::download(const Port &port) const {
  std::string bytes(port.bytes, '\0');
  if (port.info.flags & TCC_PORT_SHARDED)
    api.check(api.tcc_model_read_state(handle(), port.info.name, bytes.data(), port.bytes));
  else if (port.memory)
    api.check(api.tcc_device_download(device(), bytes.data(), port.memory, port.bytes, nullptr));
  return bytes;
}

std::vector<int64_t> Model::realShape(const Port &port) const {
  std::vector<int64_t> shape = port.shape;
  if (port.realSizes)
    api.check(api.tcc_device_download(device(), shape.data(), port.realSizes->memory,
                                      port.realSizes->bytes, nullptr));
  return shape;
}

} // namespace tcc::running
