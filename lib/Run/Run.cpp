#include "tcc/Run/Run.h"

#include "Api.h"
#include "Profile.h"
#include "tcc/Formats/Paths.h"
#include "tcc/Formats/TensorFile.h"
#include "tcc/Runtime/Ranks.h"
#include "tcc/Support/Convert.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <numeric>
#include <ostream>
#include <strings.h>

namespace fs = std::filesystem;

namespace tcc {
namespace {

/// The bytes of the number 1.
std::string oneOf(DType dtype) {
  auto bytesOf = [](auto value) {
    return std::string(reinterpret_cast<const char *>(&value), sizeof value);
  };
  if (isFloat8(dtype))
    return bytesOf(static_cast<uint8_t>(dtype == DType::F8E4M3 ? 0x38 : 0x3c));
  if (dtype == DType::F16 || dtype == DType::BF16)
    return bytesOf(static_cast<uint16_t>(dtype == DType::F16 ? 0x3c00 : 0x3f80));
  return dtype == DType::F32 ? bytesOf(1.0F) : bytesOf(1.0);
}

/// A dense tensor with each dimension cut, or padded with zeros, at its end.
std::string resized(std::string_view bytes, DType dtype, std::span<const int64_t> from,
                    std::span<const int64_t> to) {
  auto bytesOf = [&](std::span<const int64_t> shape) {
    return std::accumulate(shape.begin(), shape.end(), int64_t(byteWidth(dtype)),
                           std::multiplies());
  };
  if (std::ranges::equal(from, to))
    return std::string(bytes);
  std::string result;
  int64_t stride = bytesOf(from.subspan(1));
  for (int64_t row = 0; row < std::min(from[0], to[0]); ++row)
    result += resized(bytes.substr(row * stride, stride), dtype, from.subspan(1), to.subspan(1));
  result.resize(bytesOf(to));
  return result;
}

bool isModuleState(const tcc_port_info &info) {
  return info.role == TCC_ROLE_PARAMETER || info.role == TCC_ROLE_BUFFER ||
         info.role == TCC_ROLE_CONSTANT;
}

struct Port {
  tcc_port_info info;
  std::vector<std::string> resultNames; ///< "output.0", "input.x", "grad.state.fc.weight".
  std::vector<int64_t> shape;
  size_t bytes = 0;
  void *memory = nullptr;
  const TensorView *given = nullptr; ///< In the file of inputs.
  const Port *realSizes = nullptr;   ///< Of a padded output, or of its gradient.

  DType dtype() const { return static_cast<DType>(info.dtype); }
  bool isRead() const {
    return info.role == TCC_ROLE_INPUT || info.role == TCC_ROLE_OUTPUT_GRADIENT;
  }
  std::string nameToRead() const {
    return resultNames[0].substr(info.role == TCC_ROLE_INPUT ? std::strlen("input.") : 0);
  }
};

struct Entry {
  std::string name;
  std::vector<int> argumentPorts;
  int stepCount;
};

class Run {
public:
  Run(const RunOptions &options, std::ostream &notes)
      : options(options), notes(notes), api(loadApi(options)) {}

  tcc_call_counts perform() {
    listEntries();
    requireRanksToMeet();
    listPorts();
    readInputs();
    findShapes();
    openDevice();
    if (options.threadRank.count > 1)
      joinThreads();
    createModel();
    placePorts();
    Skipped earlier = skipped();
    for (int64_t step = 0; step < options.steps; ++step) {
      if (options.profile && step == untimedSteps())
        api.check(api.tcc_model_set_profiling(model.get(), 1));
      takeStep();
    }
    bool isFirst = !api.usesRanks() || api.tcc_group_rank(api.tcc_model_group(model.get())) == 0;
    reportSkipped(earlier);
    auto isSharded = [](const Port &port) { return (port.info.flags & TCC_PORT_SHARDED) != 0; };
    if (!options.checkpoint.empty() &&
        (isFirst || options.checkpointIsOwn || std::ranges::any_of(ports, isSharded)))
      api.check(api.tcc_model_save_checkpoint(model.get(), options.checkpoint.c_str()));
    if (!options.outputs.empty() && (isFirst || options.outputsAreOwn))
      writeResults();
    if (options.profile && (isFirst || options.profileIsOwn))
      writeProfile();
    tcc_call_counts counts{sizeof counts};
    if (api.tcc_model_call_counts)
      api.check(api.tcc_model_call_counts(model.get(), &counts));
    return counts;
  }

private:
  void listEntries() {
    // A refused program has no entries, and only a call with a status tells why.
    for (int index = 0; index < std::max(api.tcc_program_entry_count(api.program), 1); ++index) {
      tcc_entry_info info{sizeof info};
      api.check(api.tcc_program_entry(api.program, index, &info));
      Entry &entry = entries.emplace_back(
          Entry{info.name, std::vector<int>(info.argument_count), info.step_count});
      for (int argument = 0; argument < info.argument_count; ++argument)
        api.check(
            api.tcc_program_argument(api.program, index, argument, &entry.argumentPorts[argument]));
    }
    require(options.microBatches == 1 || hasEntry("accumulate"), "a step of ", options.microBatches,
            " micro-batches needs a model compiled with --mode=train and gradient accumulation");
  }

  std::vector<Entry>::const_iterator findEntry(std::string_view name) const {
    return std::ranges::find(entries, name, &Entry::name);
  }
  bool hasEntry(std::string_view name) const { return findEntry(name) != entries.end(); }
  bool hasBackward() const { return hasEntry("backward"); }

  void requireRanksToMeet() const {
    if (api.usesRanks() || !api.tcc_launcher_rank || !(hasBackward() || hasEntry("step")))
      return;
    int ranks = 1;
    api.check(api.tcc_launcher_rank(nullptr, &ranks));
    runtime::requireOneRank(ranks);
  }

  /// Without results to write, as for a profile, zeros serve as well as any.
  void requireOutputGradient() const {
    std::string names;
    for (const Port &port : ports) {
      if (port.info.role != TCC_ROLE_OUTPUT_GRADIENT)
        continue;
      if (port.given || port.shape.empty())
        return;
      names += concatenate(names.empty() ? "'" : " or '", port.nameToRead(), "'");
    }
    require(names.empty() || options.outputs.empty(),
            "no output is a scalar and none is given a gradient, so every gradient would be zero; "
            "add ",
            names, " to --inputs, or export a model that returns its loss");
  }

  struct Skipped {
    uint64_t steps = 0, microBatches = 0;
  };

  /// An object from before the fourth format does not count them.
  Skipped skipped() const {
    Skipped counts;
    if (!hasEntry("step") || !api.tcc_model_skipped_steps)
      return counts;
    tcc_status status =
        api.tcc_model_skipped_steps(model.get(), &counts.steps, &counts.microBatches);
    api.check(status == TCC_INCOMPATIBLE ? TCC_OK : status);
    return counts;
  }

  void reportSkipped(Skipped earlier) const {
    Skipped now = skipped();
    if (now.steps > earlier.steps)
      notes << "tcc: warning: " << now.steps - earlier.steps << " of " << options.steps
            << " steps were skipped, because the loss or the gradients were not finite\n";
    if (now.microBatches > earlier.microBatches)
      notes << "tcc: warning: " << now.microBatches - earlier.microBatches
            << " micro-batches were skipped, because their loss was not finite\n";
  }

  void listPorts() {
    ports.resize(api.tcc_program_port_count(api.program), {{sizeof(tcc_port_info)}});
    int index = 0;
    for (Port &port : ports) {
      const tcc_port_info &info = port.info;
      api.check(api.tcc_program_port(api.program, index++, &port.info));
      if (info.role == TCC_ROLE_OUTPUT) {
        port.resultNames = {concatenate("output.", info.position)};
      } else if (info.role == TCC_ROLE_INPUT) {
        port.resultNames = {concatenate("input.", info.name)};
      } else if (info.primal < 0) {
        port.resultNames = {concatenate("state.", info.name)};
        for (const char *alias : std::span(info.aliases, info.alias_count))
          port.resultNames.push_back(concatenate("state.", alias));
      }
    }
    for (Port &port : ports)
      if (port.info.primal >= 0)
        port.resultNames = gradientNames(ports.at(port.info.primal));
    for (const Port &port : ports)
      if (port.info.flags & TCC_PORT_SIZES)
        markPadded(port);
  }

  void markPadded(const Port &listing) {
    for (Port &port : ports)
      if (&port != &listing && primalOf(port).position == listing.info.position)
        port.realSizes = &listing;
  }

  const tcc_port_info &primalOf(const Port &port) const {
    return port.info.primal < 0 ? port.info : ports[port.info.primal].info;
  }

  static std::vector<std::string> gradientNames(const Port &primal) {
    std::vector<std::string> names = primal.resultNames;
    for (std::string &name : names)
      name.insert(0, "grad.");
    return names;
  }

  /// Export writes an input's name in lower case. The results follow the user's spelling of it.
  void adoptCapitals(Port &input, const std::string &spelling) {
    if (input.info.role != TCC_ROLE_INPUT || strcasecmp(input.info.name, spelling.c_str()) != 0)
      return;
    input.resultNames = {"input." + spelling};
    for (Port &port : ports)
      if (port.info.primal >= 0 && &primalOf(port) == &input.info)
        port.resultNames = gradientNames(input);
  }

  void readInputs() {
    std::map<std::string, const TensorFile::Entry *> unread;
    if (!options.inputs.empty())
      for (const auto &[name, entry] : inputs.emplace(options.inputs).tensors())
        unread.emplace(name, &entry);

    std::string problems, accepted;
    for (Port &port : ports) {
      if (!port.isRead())
        continue;
      for (const auto &named : unread)
        if (!unread.contains(port.nameToRead()))
          adoptCapitals(port, named.first);
      std::string name = port.nameToRead();
      accepted += concatenate(accepted.empty() ? "'" : ", '", name, "'");
      auto found = unread.extract(name);
      if (!found) {
        if (port.info.role == TCC_ROLE_INPUT)
          problems += concatenate("\n  '", name, "' is missing");
        continue;
      }
      const TensorFile::Entry &entry = *found.mapped();
      port.given = &entry.view;
      if (!entry.problem.empty())
        problems += concatenate("\n  '", name, "': ", entry.problem);
      else if (entry.view.layout.dtype != port.dtype())
        problems += concatenate("\n  '", name, "' is ", nameOf(entry.view.layout.dtype),
                                ", but the model takes ", nameOf(port.dtype()));
    }
    for (const Port &port : ports)
      if (port.info.role == TCC_ROLE_OUTPUT && unread.erase(gradientNames(port)[0]))
        notes << "tcc: warning: '" << gradientNames(port)[0] << "' is ignored, because "
              << (hasBackward() ? "that output takes no gradient" : "the mode is not grad") << "\n";
    for (const auto &named : unread)
      problems += concatenate("\n  '", named.first, "' is not a name that the model reads");

    if (problems.empty())
      return;
    require(inputs.has_value(), "the model needs --inputs, a safetensors or .npz file with ",
            accepted);
    fail(options.inputs.string(), " does not fit the model, which reads ",
         accepted.empty() ? "nothing" : accepted, ":", problems);
  }

  std::vector<int64_t> givenShape(const Port &port) const {
    if (!(port.info.flags & TCC_PORT_NUMBER))
      return port.given->layout.sizes;
    require(port.given->layout.sizes.empty(), options.inputs.string(), ": '", port.info.name,
            "' is a number, and must have no dimensions");
    int64_t number = 0;
    std::string scratch;
    denseAs(DType::I64, *port.given, scratch)
        .copy(reinterpret_cast<char *>(&number), sizeof number);
    return {number, 0};
  }

  void requireGivenShape(const Port &port, const std::vector<int64_t> &shape) const {
    if (port.given && givenShape(port) != shape)
      fail(options.inputs.string(), ": '", port.nameToRead(), "' has shape ",
           formatShape(givenShape(port)), ", but the model takes ", formatShape(shape));
  }

  /// Waits for the call that computes it.
  std::vector<int64_t> realShape(const Port &port) const {
    std::vector<int64_t> shape = port.shape;
    if (port.realSizes)
      api.check(api.tcc_device_download(device.get(), shape.data(), port.realSizes->memory,
                                        port.realSizes->bytes, nullptr));
    return shape;
  }

  void findShapes() {
    std::vector<int> ranks;
    std::vector<const int64_t *> shapes;
    for (Port &port : ports)
      if (port.info.role == TCC_ROLE_INPUT) {
        port.shape = givenShape(port);
        ranks.push_back(static_cast<int>(port.shape.size()));
        shapes.push_back(port.shape.data());
      }
    sizes.resize(api.tcc_program_size_count(api.program));
    if (api.tcc_program_infer_sizes(api.program, ranks.data(), shapes.data(), sizes.data()))
      fail(options.inputs.string(), ": ", api.tcc_last_error());

    int index = 0;
    for (Port &port : ports) {
      port.shape.resize(port.info.rank);
      api.check(api.tcc_program_port_shape(api.program, index++, sizes.data(), port.shape.data(),
                                           &port.bytes));
      if (!port.realSizes)
        requireGivenShape(port, port.shape);
    }
  }

  void openDevice() {
    bool isAuto = choosesDevice(options.backend);
    tcc_device *opened = nullptr;
    int ordinal = api.usesRanks() && options.threadRank.count == 0 ? TCC_RANK_DEVICE
                                                                   : options.threadRank.rank;
    api.check(api.tcc_device_open(isAuto ? TCC_BACKEND_AUTO : options.backend, ordinal, &opened));
    device.reset(opened);
    if (isAuto)
      notes << (api.tcc_device_backend(opened) == TCC_BACKEND_SIM
                    ? "tcc: no GPU found; running in the simulator: "
                    : "tcc: running on the GPU: ")
            << api.tcc_device_description(opened) << "\n";
  }

  void joinThreads() {
    tcc_group_options settings = TCC_GROUP_OPTIONS_INIT;
    settings.device = device.get();
    settings.rank = options.threadRank.rank;
    settings.size = options.threadRank.count;
    tcc_group *joined = nullptr;
    api.check(api.tcc_group_join(&settings, &joined));
    group.reset(joined);
  }

  void createModel() {
    tcc_options settings = TCC_OPTIONS_INIT;
    settings.device = device.get();
    settings.group = group.get();
    tcc_model *created = nullptr;
    api.check(api.tcc_model_create(api.program, &settings, &created));
    model.reset(created);

    loadWeights();
    if (!options.resume.empty())
      api.check(api.tcc_model_load_checkpoint(created, options.resume.c_str()));
    if (options.seed)
      applySeed(*options.seed);
    for (const auto &[name, value] : options.hyperparameters)
      api.check(api.tcc_model_set_hyperparameter(created, name.c_str(), value, nullptr));
    api.check(api.tcc_model_reserve(created, sizes.data()));
  }

  void loadWeights() const {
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
  void applySeed(uint64_t seed) const {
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
  void placePorts() {
    for (Port &port : ports) {
      const tcc_port_info &owner = primalOf(port);
      if (owner.role == TCC_ROLE_INPUT || owner.role == TCC_ROLE_OUTPUT)
        api.check(api.tcc_device_allocate(device.get(), port.bytes, &port.memory));
      else if (isModuleState(owner))
        api.check((port.info.primal < 0 ? api.tcc_model_state : api.tcc_model_gradient)(
            model.get(), owner.name, &port.memory, nullptr));
    }
    tcc_memory_info memory{sizeof memory};
    api.check(api.tcc_program_memory(api.program, sizes.data(), &memory));
    api.check(api.tcc_device_allocate(device.get(), memory.saved_bytes, &saved));
    for (const Port &port : ports)
      if (port.isRead() && !port.realSizes)
        upload(port);
  }

  void upload(const Port &port) const {
    std::string made;
    std::string_view bytes;
    if (port.given)
      bytes = denseAs(port.dtype(), *port.given, made);
    else
      bytes = made = port.shape.empty() ? oneOf(port.dtype()) : std::string(port.bytes, '\0');
    if (port.given && port.realSizes) {
      std::vector<int64_t> shape = realShape(port);
      requireGivenShape(port, shape);
      bytes = made = resized(bytes, port.dtype(), shape, port.shape);
    }
    api.check(api.tcc_device_upload(device.get(), port.memory, bytes.data(), port.bytes, nullptr));
  }

  void takeStep() const {
    for (int64_t batch = 1; batch < options.microBatches; ++batch)
      call("accumulate");
    call(entries[0].name);
    if (!hasBackward())
      return;
    requireOutputGradient();
    for (const Port &port : ports)
      if (port.isRead() && port.realSizes)
        upload(port);
    call("backward");
  }

  void call(std::string_view name) const {
    auto entry = findEntry(name);
    std::vector<void *> arguments;
    arguments.reserve(entry->argumentPorts.size());
    for (int port : entry->argumentPorts)
      arguments.push_back(ports.at(port).memory);
    api.check(api.tcc_model_call(model.get(), static_cast<int>(entry - entries.begin()),
                                 arguments.data(), sizes.data(), saved, nullptr));
    api.check(api.tcc_model_check(model.get(), nullptr));
  }

  /// The first call loads code and picks algorithms.
  int64_t untimedSteps() const { return options.steps > 1 ? 1 : 0; }

  void writeProfile() const {
    Profile profile{.device = api.tcc_device_description(device.get()),
                    .isSimulated = api.tcc_device_backend(device.get()) == TCC_BACKEND_SIM,
                    .timedRuns = options.steps - untimedSteps(),
                    .isWarm = untimedSteps() > 0};
    for (int entry = 0; entry < std::ssize(entries); ++entry) {
      for (int step = 0; step < entries[entry].stepCount; ++step) {
        tcc_step_info info{sizeof info};
        double seconds = 0;
        uint64_t calls = 0;
        api.check(api.tcc_program_step(api.program, entry, step, &info));
        api.check(api.tcc_model_step_time(model.get(), entry, step, &seconds, &calls));
        if (calls > 0)
          profile.steps.push_back({entries[entry].name,
                                   info.name,
                                   {info.modules, info.modules + info.module_count},
                                   {info.lines, info.lines + info.line_count},
                                   seconds});
      }
    }
    *options.profile << profile.toText() << std::flush;
    if (!options.profileFile.empty())
      writeFileAtomically(options.profileFile, profile.toJson());
  }

  void writeResults() const {
    std::map<std::string, TensorToWrite> results;
    auto add = [&](const Port &port, const std::vector<std::string> &names, void *memory) {
      std::vector<int64_t> shape = realShape(port);
      auto fetch = [this, memory, shape, &port] {
        std::string bytes(port.bytes, '\0');
        if (memory)
          api.check(
              api.tcc_device_download(device.get(), bytes.data(), memory, port.bytes, nullptr));
        if (port.realSizes)
          bytes = resized(bytes, port.dtype(), port.shape, shape);
        return bytes;
      };
      for (const std::string &name : names)
        results.try_emplace(name, TensorToWrite{name, port.dtype(), shape, fetch});
    };
    for (const Port &port : ports) {
      tcc_role role = port.info.role;
      if ((role == TCC_ROLE_OUTPUT && !(port.info.flags & TCC_PORT_SIZES)) ||
          role == TCC_ROLE_GRADIENT ||
          ((port.info.flags & TCC_PORT_UPDATED) &&
           (role == TCC_ROLE_INPUT || isModuleState(port.info))))
        add(port, port.resultNames, port.memory);
    }
    // Where no gradient reaches a tensor that asks for one, it is zero.
    for (const Port &port : ports)
      if (hasBackward() && (port.info.flags & TCC_PORT_REQUIRES_GRAD) &&
          (port.info.role == TCC_ROLE_INPUT || port.info.role == TCC_ROLE_PARAMETER))
        add(port, gradientNames(port), nullptr);

    std::vector<TensorToWrite> tensors;
    tensors.reserve(results.size());
    for (auto &named : results)
      tensors.push_back(std::move(named.second));
    writeSafetensors(options.outputs, std::move(tensors));
  }

  const RunOptions &options;
  std::ostream &notes;
  Api api;
  std::optional<TensorFile> inputs;
  std::vector<Entry> entries;
  std::vector<Port> ports;
  std::vector<int64_t> sizes;
  std::unique_ptr<tcc_device, void (*)(tcc_device *)> device{nullptr, api.tcc_device_close};
  std::unique_ptr<tcc_group, void (*)(tcc_group *)> group{nullptr, api.tcc_group_leave};
  std::unique_ptr<tcc_model, void (*)(tcc_model *)> model{nullptr, api.tcc_model_destroy};
  void *saved = nullptr;
};

} // namespace

bool choosesDevice(tcc_backend backend) {
  const char *variable = std::getenv("TCC_DEVICE");
  return backend == TCC_BACKEND_AUTO ||
         (backend == TCC_BACKEND_DEFAULT &&
          (!variable || !*variable || std::string_view(variable) == "auto"));
}

void RunOptions::checkDestinations(const fs::path &another) const {
  std::vector<fs::path> read = {inputs, library};
  for (const fs::path &source : weights)
    std::ranges::copy(filesOfWeights(source), std::back_inserter(read));
  requireDistinct({outputs, checkpoint, profileFile, another}, read);
  requireDistinct({outputs, profileFile, another}, {resume}); // A checkpoint may replace that.
  for (const fs::path &path : {outputs, checkpoint, profileFile})
    if (std::error_code ignored; !path.empty() && !fs::is_fifo(path, ignored))
      AtomicFile probe(path);
}

tcc_call_counts runLibrary(const RunOptions &options, std::ostream &notes) {
  require(options.steps > 0, "the number of steps must be at least 1");
  require(options.microBatches > 0, "the number of micro-batches must be at least 1");
  options.checkDestinations();
  return Run(options, notes).perform();
}

} // namespace tcc
