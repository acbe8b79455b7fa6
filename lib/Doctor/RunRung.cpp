// One rung, by the path that a user's model takes: compiled, linked, loaded and called.
#include "Judge.h"
#include "Outcome.h"
#include "tcc/Doctor/SelfTest.h"
#include "tcc/Support/Error.h"
#include "tcc/Target/Scratch.h"

#include "llvm/Support/FormatVariadic.h"

#include <future>

namespace tcc {
namespace selftest {
namespace {

/// A timed rung's first call loads code and picks algorithms, and is not counted.
constexpr int timedCalls = 11;

void write(const std::filesystem::path &path, const NamedTensors &tensors) {
  std::vector<TensorToWrite> entries;
  for (const auto &[name, tensor] : tensors)
    entries.push_back(
        {name, tensor.dtype, tensor.sizes, [&] { return encode(tensor.values, tensor.dtype); }});
  writeSafetensors(path, std::move(entries));
}

class RungRun {
public:
  RungRun(const Rung &rung, tcc_device *device, const Toolchain &toolchain)
      : rung(rung), backend(tcc_device_backend(device)) {
    options.models = {{scratch.pathOf(rung.name + ".mlir")}};
    options.output = scratch.pathOf("model.so");
    options.report = scratch.pathOf("report.json");
    options.emit = Form::SharedLibrary;
    options.mode = rung.mode;
    options.deviceArch = tcc_device_arch(device);
    options.archs = toolchain.archsToRunOn({*options.deviceArch});
    options.toolchain = toolchain;
    rung.setFlags(options);
  }

  /// Throws tcc::Error if the rung fails.
  void perform(Outcome &outcome) {
    Reference exact = runOnHost(rung, options.train, /*rounds=*/false);
    compileProgram(exact.program);
    runRanks(exact);
    outcome.errorShare =
        judge(SafetensorsFile(scratch.pathOf("results")), exact,
              runOnHost(rung, options.train, /*rounds=*/true), rung.leastTolerance);
    if (rung.speed) {
      outcome.speed = measure(*rung.speed);
      outcome.message = llvm::formatv("{0:F1} {1}{2}", *outcome.speed, rung.speed->unit,
                                      outcome.isSimulated ? " of the simulator, on the CPU" : "");
    }
  }

private:
  llvm::json::Array stepsIn(const char *file) const {
    llvm::json::Value root = llvm::cantFail(llvm::json::parse(scratch.read(file)));
    return std::move(*root.getAsObject()->getArray("steps"));
  }

  void compileProgram(const std::string &program) const {
    scratch.write(options.firstModel().filename().native(), program);
    std::ostringstream messages;
    if (!compile(options, messages))
      fail(messages.str());
    llvm::json::Array steps = stepsIn("report.json");
    for (const auto &[key, value] : rung.steps)
      require(llvm::any_of(steps,
                           [&](const llvm::json::Value &step) {
                             const llvm::json::Value *found = step.getAsObject()->get(key);
                             return found && *found == value;
                           }),
              "tcc made no step whose ", key, " is ", llvm::formatv("{0}", value).str(),
              ", so the rung cannot test that");
  }

  tcc_call_counts runRank(int rank, const NamedTensors &inputs) const {
    std::ostringstream ignored;
    RunOptions how;
    how.library = options.output;
    how.weights = weights;
    how.inputs = scratch.pathOf(concatenate("inputs", rank, ".safetensors"));
    how.outputs = scratch.pathOf("results");
    how.backend = backend;
    how.steps = rung.speed ? timedCalls : rung.calls;
    how.threadRank = {rank, rung.ranks};
    if (rung.speed) {
      how.profile = &ignored;
      how.profileFile = scratch.pathOf("profile.json");
    }
    write(how.inputs, inputs);
    return runLibrary(how, ignored);
  }

  void runRanks(const Reference &exact) {
    if (!exact.weights.empty())
      write(weights.emplace_back(scratch.pathOf("weights.safetensors")), exact.weights);
    std::vector<std::future<tcc_call_counts>> others;
    for (int rank = 1; rank < rung.ranks; ++rank)
      others.push_back(
          std::async(std::launch::async, [&, rank] { return runRank(rank, exact.inputs[rank]); }));
    tcc_call_counts counts = runRank(0, exact.inputs[0]);
    for (auto &other : others)
      other.get();
    require(counts.failed_captures == 0, "a call could not be captured as a CUDA graph");
    require(
        rung.ranks > 1 || rung.calls == 1 || counts.replayed_calls > 0,
        "no call was replayed as a CUDA graph; a TCC_ variable in the environment may forbid it");
  }

  double measure(const Speed &speed) const {
    llvm::json::Array planned = stepsIn("report.json"), timed = stepsIn("profile.json");
    auto number = [](const llvm::json::Value &step, const char *key) {
      return step.getAsObject()->getNumber(key).value_or(0);
    };
    auto largest = std::ranges::max_element(
        planned, {}, [&](const llvm::json::Value &step) { return number(step, speed.work); });
    return number(*largest, speed.work) / number(timed[largest - planned.begin()], "seconds") /
           speed.perUnit;
  }

  const Rung &rung;
  tcc_backend backend;
  Scratch scratch;
  CompileOptions options;
  std::vector<std::filesystem::path> weights;
};

std::optional<std::string> reasonToSkip(const Rung &rung, const tcc_device *device) {
  int arch = tcc_device_arch(device);
  if (arch < rung.oldestArch || arch > rung.newestArch)
    return concatenate("tcc does not do this on sm_", arch);
  tcc_device *last = nullptr;
  if (tcc_device_open(tcc_device_backend(device), rung.ranks - 1, &last) != TCC_OK)
    return concatenate("it needs ", rung.ranks, " GPUs");
  tcc_device_close(last);
  return std::nullopt;
}

} // namespace
} // namespace selftest

bool runRung(const SelfTestOptions &options, const Toolchain &toolchain, std::ostream &text) {
  using namespace selftest;
  auto find = [&](bool isSimulated) {
    std::vector<Rung> rungs = ladder(isSimulated);
    auto found = std::ranges::find(rungs, options.rung, &Rung::name);
    require(found != rungs.end(), "there is no rung '", options.rung,
            "'; tcc doctor --test prints their names");
    return std::move(*found);
  };
  std::string subject = find(false).subject;
  Outcome outcome;
  try {
    OpenDevice device = openDevice(options.backend, 0);
    outcome.device = tcc_device_description(device.get());
    outcome.isSimulated = tcc_device_backend(device.get()) == TCC_BACKEND_SIM;
    Rung rung = find(outcome.isSimulated);
    if (std::optional<std::string> reason = reasonToSkip(rung, device.get())) {
      outcome.status = Outcome::skipped;
      outcome.message = *reason;
    } else {
      RungRun(rung, device.get(), toolchain).perform(outcome);
      outcome.status = Outcome::passed;
    }
  } catch (const Error &error) {
    outcome.message = error.what();
  }
  if (!options.report.empty())
    writeJson(options.report, outcome);
  text << describe(options.rung, subject, outcome);
  return outcome.status != Outcome::failed;
}

} // namespace tcc
