#include "Measure.h"

#include "Inputs.h"
#include "Model.h"
#include "RandomInputs.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Support/Convert.h"

#include <algorithm>
#include <ranges>
#include <sstream>

namespace tcc::running {
namespace {

/// A fresh model, with the inputs of one entry on its device.
class Subject {
public:
  Subject(const Api &api, const RunOptions &options, const Entries &entries)
      : api(api), entries(entries), ports(listPorts(api, entries)),
        inputs(options.inputs, entries, ports, notes),
        model(api, options, entries, ports, inputs.findSizes(api, entries, ports), notes) {
    for (const Port &port : ports) {
      bool isMadeUp = port.realSizes || (!port.given && !port.shape.empty());
      if (std::string scratch; port.isRead())
        model.upload(port,
                     isMadeUp ? randomElements(port) : inputs.bytesOf(port, port.shape, scratch));
    }
  }

  /// What the first step computes.
  void sketch(Sketches &results) const {
    // The optimizer's state shows the gradients. Without any, the update must outweigh the weights.
    constexpr double hugeRate = 1024;
    bool hasMoments = std::ranges::any_of(ports, [](const Port &port) { return isMoment(port); });
    setRate(hasMoments ? 0 : hugeRate);
    takeStep();
    bool returnsFloats = std::ranges::any_of(ports, [](const Port &port) {
      return port.info.role == TCC_ROLE_OUTPUT && isFloat(port.dtype());
    });
    for (const Port &port : ports) {
      tcc_role role = port.info.role;
      std::string name = entries.primary.name + "." + port.resultNames.front();
      // Another rounding may rightly change an index, such as that of a maximum.
      if (role == TCC_ROLE_OUTPUT && (isFloat(port.dtype()) || !returnsFloats))
        results[name] = sketchOf(port, name);
      else if (role == TCC_ROLE_GRADIENT ||
               (role == TCC_ROLE_PARAMETER && entries.trains && !hasMoments))
        results[name] = sketchOf(port, "gradients");
      else if (isMoment(port))
        results[name] = sketchOf(port, kindOfMoment(port.info.name));
      else if ((port.info.flags & TCC_PORT_UPDATED) && isFloat(port.dtype()) &&
               (role == TCC_ROLE_BUFFER || role == TCC_ROLE_INPUT))
        results[name] = sketchOf(port, "state");
    }
  }

  void time(Trial &trial) const {
    // The first calls plan, load code and capture graphs.
    constexpr int untimedSteps = 3;
    constexpr double secondsToSpend = 0.25, fewestSteps = 3, mostSteps = 100;
    trial.device = api.tcc_device_description(model.device());
    trial.arch = api.tcc_device_arch(model.device());
    trial.isSimulated = api.tcc_device_backend(model.device()) == TCC_BACKEND_SIM;
    trial.libraries = api.tcc_model_libraries(model.handle());
    setRate(0);
    size_t count = 1;
    for (int step = 0; !trial.isSimulated && step < untimedSteps; ++step)
      count = static_cast<size_t>(std::clamp(secondsToSpend / takeStep(), fewestSteps, mostSteps));

    std::vector<double> seconds(count);
    std::ranges::generate(seconds, [&] { return takeStep(); });
    std::ranges::sort(seconds);
    trial.seconds += seconds[count / 2];

    api.check(api.tcc_model_set_profiling(model.handle(), 1));
    for (size_t step = 0; step < count; ++step)
      takeStep();
    for (const Entry *entry : inOrder())
      addStepTimes(*entry, trial.stepSeconds);
  }

private:
  static bool isMoment(const Port &port) {
    std::string_view name = port.info.name;
    return port.info.role == TCC_ROLE_OPTIMIZER && !port.shape.empty() && isFloat(port.dtype()) &&
           !name.starts_with(abi::masterPrefix) && !name.starts_with(abi::accumulatorPrefix) &&
           !name.starts_with(abi::lossPartPrefix);
  }

  /// Such as "optimizer.exp_avg".
  static std::string kindOfMoment(const std::string &name) {
    return name.substr(0, name.find('.', name.find('.') + 1));
  }

  void setRate(double rate) const {
    if (entries.trains)
      api.check(api.tcc_model_set_hyperparameter(model.handle(), "lr", rate, nullptr));
  }

  std::vector<const Entry *> inOrder() const {
    std::vector<const Entry *> all = {&entries.primary};
    if (entries.accumulate)
      all.insert(all.begin(), &*entries.accumulate);
    if (entries.backward)
      all.push_back(&*entries.backward);
    return all;
  }

  double takeStep() const {
    double seconds = 0;
    for (const Entry *entry : inOrder())
      seconds += model.timeCall(*entry);
    return seconds;
  }

  /// Of a large tensor it reads pieces that lie evenly from its start to its end.
  Sketch sketchOf(const Port &port, const std::string &group) const {
    constexpr int64_t pieceLength = 1 << 16, mostPieces = 64;
    void *memory = port.memory;
    size_t total = port.bytes; // A rank may hold less.
    if (port.info.role == TCC_ROLE_OPTIMIZER)
      api.check(api.tcc_model_state(model.handle(), port.info.name, &memory, &total));
    int64_t width = byteWidth(port.dtype()), elements = static_cast<int64_t>(total) / width;
    int64_t length = std::min(elements, pieceLength);
    int64_t pieces = std::min((elements + pieceLength - 1) / pieceLength, mostPieces);
    std::string bytes(length * width, '\0');
    Sketch sketch{group};
    for (int64_t piece = 0; piece < pieces; ++piece) {
      int64_t first = (elements - length) * piece / std::max<int64_t>(pieces - 1, 1);
      api.check(api.tcc_device_download(model.device(), bytes.data(),
                                        static_cast<char *>(memory) + first * width, bytes.size(),
                                        nullptr));
      sketch.add(first, valuesOf({TensorLayout::dense(port.dtype(), {length}), bytes}));
    }
    return sketch;
  }

  void addStepTimes(const Entry &entry, std::vector<double> &times) const {
    size_t first = 0;
    for (const tcc_entry_info &info : listEntries(api) | std::views::take(entry.index))
      first += info.step_count;
    times.resize(std::max(times.size(), first + entry.stepCount));
    for (int step = 0; step < entry.stepCount; ++step) {
      double seconds = 0;
      uint64_t calls = 0;
      api.check(api.tcc_model_step_time(model.handle(), entry.index, step, &seconds, &calls));
      times[first + step] = calls > 0 ? seconds / static_cast<double>(calls) : 0;
    }
  }

  const Api &api;
  const Entries &entries;
  /// Every trial would repeat them.
  std::ostringstream notes;
  Ports ports;
  Inputs inputs;
  Model model;
};

} // namespace

Trial measure(const TrialOptions &options, const std::filesystem::path &scratch) {
  Api api = loadApi(options.run);
  int withInputs = Entries(api, options.run.entry).primary.index;
  Trial trial;
  Sketches again;
  std::vector<tcc_entry_info> all = listEntries(api);
  for (int index = 0; index < std::ssize(all); ++index) {
    const tcc_entry_info &info = all[index];
    if (info.primary != index)
      continue;
    Entries entries(api, info.name);
    RunOptions run = options.run;
    if (run.inputs.empty() || index != withInputs)
      writeRandomInputs(run.inputs = scratch, listPorts(api, entries), options.inputShapes,
                        entries.areAll ? "" : entries.primary.name + ".");
    Subject(api, run, entries).sketch(trial.results);
    if (options.mustRepeat)
      Subject(api, run, entries).sketch(again);
    Subject(api, run, entries).time(trial);
  }
  for (const auto &[name, sketch] : again)
    require(sketch == trial.results.at(name), "'", name, "' differs from one run to the next");
  return trial;
}

} // namespace tcc::running
