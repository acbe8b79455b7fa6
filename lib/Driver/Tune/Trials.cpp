#include "Trials.h"

#include "../Messages.h"
#include "TuningFile.h"
#include "tcc/Support/DType.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Json.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

#include <chrono>

namespace tcc {
namespace {

/// Right candidates differ by the roundings that another order of summation moves, and those grow
/// through a deep network to about the error of its coarsest type.
constexpr double toleranceInSingle = 2e-3, toleranceInHalf = 5e-2;

std::vector<int64_t> numbersOf(Json list) {
  std::vector<int64_t> numbers;
  for (Json number : list.elements())
    numbers.push_back(number.asInt());
  return numbers;
}

bool multipliesCoarsely(Json report) {
  return llvm::any_of(report["steps"].elements(), [](Json step) {
    std::optional<Json> name = step.find("dtype");
    return name && byteWidth(dtypeNamed(name->asString()).value()) < 4;
  });
}

} // namespace

double Outcome::microsecondsOf(const Tunable &tunable) const {
  double total = tunable.steps.empty() ? seconds : 0;
  for (int64_t step : tunable.steps)
    total += stepSeconds.at(step);
  return total * 1e6;
}

Trials::Trials(CompileOptions compile, RunOptions how, std::ostream &messages)
    : options(std::move(compile)), trial{std::move(how)} {
  options.seed = 0;
  options.emit = Form::SharedLibrary;
  options.output = trial.run.library = scratch.pathOf("model.so");
  options.report = scratch.pathOf("report.json");
  options.tuning = scratch.pathOf("tuning.json");
  trial.run.weights = withOwnWeights(options, trial.run.weights);
  if (!build({}, messages))
    throw AlreadyReported();

  std::string text = scratch.read("report.json");
  hash = llvm::utohexstr(llvm::xxh3_64bits(text), /*LowerCase=*/true);
  JsonDocument report(text, "the report");
  for (auto [name, shape] : report.root()["input_shapes"].members())
    trial.inputShapes.emplace(name, numbersOf(shape));
  tolerance =
      options.tf32 || multipliesCoarsely(report.root()) ? toleranceInHalf : toleranceInSingle;

  auto start = std::chrono::steady_clock::now();
  byDefault = run();
  // Only a candidate that hangs takes this long.
  auto taken = std::chrono::ceil<std::chrono::seconds>(std::chrono::steady_clock::now() - start);
  trial.secondsAllowed = 60 + 10 * taken.count();
  options.deviceArch = byDefault.arch;
}

bool Trials::build(const Choices &choices, std::ostream &messages) {
  TuningFile file;
  for (const auto &[key, candidate] : choices)
    file.choices[key].use = candidate;
  file.write(options.tuning);
  return compile(options, messages);
}

Outcome Trials::run() {
  Outcome outcome{runTrial(trial, scratch.pathOf("mailbox.safetensors"))};
  JsonDocument report(scratch.read("report.json"), "the report");
  for (Json listed : report.root()["tunables"].elements()) {
    Tunable tunable{std::string(listed["key"].asString()),
                    {},
                    static_cast<size_t>(listed["chosen"].asInt()),
                    numbersOf(listed["steps"])};
    for (Json candidate : listed["candidates"].elements())
      tunable.candidates.emplace_back(candidate.asString());
    outcome.tunables.push_back(std::move(tunable));
  }
  return outcome;
}

Outcome Trials::attempt(const Choices &choices, bool mustRepeat) {
  if (std::ostringstream messages; !build(choices, messages))
    fail(llvm::StringRef(messages.str()).trim().str());
  trial.mustRepeat = mustRepeat && !options.allowAtomics;
  Outcome outcome = run();
  requireClose(outcome.results, byDefault.results, tolerance);
  return outcome;
}

} // namespace tcc
