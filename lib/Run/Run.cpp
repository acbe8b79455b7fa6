// The order of a run: read, load, take the steps, write.
#include "tcc/Run/Run.h"

#include "Inputs.h"
#include "Profile.h"
#include "Results.h"
#include "tcc/Formats/Paths.h"
#include "tcc/Runtime/Ranks.h"
#include "tcc/Support/AdapterNames.h"
#include "tcc/Support/Files.h"

#include <algorithm>
#include <cstdlib>
#include <ostream>

namespace fs = std::filesystem;

namespace tcc {
namespace running {
namespace {

Entries chooseEntries(const Api &api, const RunOptions &options) {
  Entries entries(api, options.entry);
  require(options.microBatches == 1 || entries.accumulate, "a step of ", options.microBatches,
          " micro-batches needs a model compiled with --mode=train and gradient accumulation",
          entries.areAll ? "" : ", and --entry must name its step");
  if (!api.usesRanks() && (entries.backward || entries.trains)) {
    int ranks = 1;
    api.check(api.tcc_launcher_rank(nullptr, &ranks));
    runtime::requireOneRank(ranks);
  }
  return entries;
}

class Run {
public:
  Run(const RunOptions &options, std::ostream &notes)
      : options(options), notes(notes), api(loadApi(options)), entries(chooseEntries(api, options)),
        ports(listPorts(api, entries)), inputs(options.inputs, entries, ports, notes),
        model(api, options, entries, ports, inputs.findSizes(api, entries, ports), notes) {}

  tcc_call_counts perform() const {
    if (!options.adapter.empty())
      requireAdapter();
    uploadInputs(/*padded=*/false);
    Skipped earlier = skipped();
    for (int64_t step = 0; step < options.steps; ++step) {
      if (options.profile && step == untimedSteps())
        api.check(api.tcc_model_set_profiling(model.handle(), 1));
      takeStep();
    }
    bool isFirst = !api.usesRanks() || api.tcc_group_rank(api.tcc_model_group(model.handle())) == 0;
    reportSkipped(earlier);
    auto isSharded = [](const Port &port) { return (port.info.flags & TCC_PORT_SHARDED) != 0; };
    if (!options.checkpoint.empty() &&
        (isFirst || options.checkpointIsOwn || std::ranges::any_of(ports, isSharded)))
      api.check(api.tcc_model_save_checkpoint(model.handle(), options.checkpoint.c_str()));
    auto isShardedWeight = [&](const Port &port) {
      return isSharded(port) && port.info.role == TCC_ROLE_PARAMETER;
    };
    if (!options.adapter.empty() && (isFirst || std::ranges::any_of(ports, isShardedWeight)))
      api.check(api.tcc_model_save_adapter(model.handle(), options.adapter.c_str()));
    if (!options.outputs.empty() && (isFirst || options.outputsAreOwn))
      writeResults(options.outputs, model, entries, ports);
    else if (!options.outputs.empty() && std::ranges::any_of(ports, isSharded))
      writeResults("/dev/null", model, entries, ports); // Rank 0 needs this rank's shards.
    if (options.profile && (isFirst || options.profileIsOwn))
      writeProfile();
    tcc_call_counts counts{sizeof counts};
    api.check(api.tcc_model_call_counts(model.handle(), &counts));
    return counts;
  }

private:
  /// Before a long run. Only a model that has an adapter to save finds fault with the empty name.
  void requireAdapter() const {
    require(api.tcc_model_save_adapter, "this library cannot save an adapter; compile it again");
    tcc_status status = api.tcc_model_save_adapter(model.handle(), "");
    api.check(status == TCC_CANNOT_WRITE ? TCC_OK : status);
  }

  /// The gradient of a padded output has to wait until forward has found its real sizes.
  void uploadInputs(bool padded) const {
    for (const Port &port : ports)
      if (std::string scratch; port.isRead() && (port.realSizes != nullptr) == padded)
        model.upload(port, inputs.bytesOf(port, model.realShape(port), scratch));
  }

  void takeStep() const {
    for (int64_t batch = 1; entries.accumulate && batch < options.microBatches; ++batch)
      model.call(*entries.accumulate);
    model.call(entries.primary);
    if (!entries.backward)
      return;
    // Without results to write, as for a profile, zeros serve as well as any.
    if (!options.outputs.empty())
      requireOutputGradient(ports);
    uploadInputs(/*padded=*/true);
    model.call(*entries.backward);
  }

  struct Skipped {
    uint64_t steps = 0, microBatches = 0;
  };

  /// An object of format 3 does not count them.
  Skipped skipped() const {
    Skipped counts;
    if (!entries.trains || !api.tcc_model_skipped_steps)
      return counts;
    tcc_status status =
        api.tcc_model_skipped_steps(model.handle(), &counts.steps, &counts.microBatches);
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

  /// The first call loads code and picks algorithms.
  int64_t untimedSteps() const { return options.steps > 1 ? 1 : 0; }

  void addTimes(Profile &profile, const Entry &entry) const {
    const tcc_program *program = api.programOn(model.device());
    tcc_entry_info own{.struct_size = sizeof own, .kind = TCC_ENTRY_FORWARD};
    api.check(api.tcc_program_entry(program, entry.index, &own));
    for (int step = 0; step < own.step_count; ++step) {
      tcc_step_info info{sizeof info};
      double seconds = 0;
      uint64_t calls = 0;
      api.check(api.tcc_program_step(program, entry.index, step, &info));
      api.check(api.tcc_model_step_time(model.handle(), entry.index, step, &seconds, &calls));
      if (calls > 0)
        profile.steps.push_back({entry.name,
                                 info.name,
                                 {info.modules, info.modules + info.module_count},
                                 {info.lines, info.lines + info.line_count},
                                 seconds});
    }
  }

  void writeProfile() const {
    Profile profile{.device = api.tcc_device_description(model.device()),
                    .isSimulated = api.tcc_device_backend(model.device()) == TCC_BACKEND_SIM,
                    .timedRuns = options.steps - untimedSteps(),
                    .isWarm = untimedSteps() > 0};
    addTimes(profile, entries.primary);
    if (const auto &second = entries.backward ? entries.backward : entries.accumulate)
      addTimes(profile, *second);
    *options.profile << profile.toText() << std::flush;
    if (!options.profileFile.empty())
      writeFileAtomically(options.profileFile, profile.toJson());
  }

  const RunOptions &options;
  std::ostream &notes;
  Api api;
  Entries entries;
  Ports ports;
  Inputs inputs;
  Model model;
};

/// A folder that is yet to be made must be able to appear in the nearest one that exists.
void requireWritableFolder(const fs::path &folder, const fs::path &file) {
  std::error_code ignored;
  fs::path present = fs::absolute(folder), next = file;
  for (; !fs::exists(present, ignored) && present.has_relative_path();
       present = present.parent_path())
    next = present.filename();
  require(fs::is_directory(present, ignored), "cannot write into ", folder.string(), ", as ",
          present.string(), " is not a folder");
  AtomicFile probe(present / next);
}

} // namespace
} // namespace running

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
  fs::path adapterFile = adapter.empty() ? adapter : adapter / adapterWeightsName;
  requireDistinct({outputs, checkpoint, adapterFile, profileFile, another}, read);
  // A checkpoint may replace that.
  requireDistinct({outputs, adapterFile, profileFile, another}, {resume});
  if (!adapter.empty())
    running::requireWritableFolder(adapter, adapterWeightsName);
  for (const fs::path &path : {outputs, checkpoint, profileFile})
    if (std::error_code ignored; !path.empty() && !fs::is_fifo(path, ignored))
      AtomicFile probe(path);
}

tcc_call_counts runLibrary(const RunOptions &options, std::ostream &notes) {
  require(options.steps > 0, "the number of steps must be at least 1");
  require(options.microBatches > 0, "the number of micro-batches must be at least 1");
  options.checkDestinations();
  return running::Run(options, notes).perform();
}

} // namespace tcc
