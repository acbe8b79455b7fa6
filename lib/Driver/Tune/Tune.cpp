// The search of `tcc tune`. A choice that may change any step is tried alone, and timed by the
// whole call. The others are then tried together, one candidate of each in a round, and timed by
// their steps.
#include "../Messages.h"
#include "Trials.h"
#include "TuningFile.h"
#include "tcc/Formats/Paths.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Files.h"
#include "tcc/Support/Printable.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace tcc {
namespace {

/// A smaller gain may be noise.
constexpr double leastGainOfCall = 0.01, leastGainOfSteps = 0.02;

class Tuner {
public:
  Tuner(const CompileOptions &options, const RunOptions &how, std::ostream &messages)
      : path(options.output), messages(messages), file(earlierFile()),
        trials(options, how, messages), current(trials.plain()) {}

  void tune() {
    begin();
    while (tryOneOfWholeProgram())
      save();
    while (tryOneOfEachStep())
      save();
    finish();
  }

private:
  struct Candidate {
    const Tunable *tunable;
    std::string name;
  };

  /// It throws rather than replace a file of another kind.
  TuningFile earlierFile() const {
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored) && std::filesystem::file_size(path) > 0
               ? TuningFile::read(path)
               : TuningFile();
  }

  void say(const std::string &line) {
    messages << "tcc: " << printable(line) << '\n' << std::flush;
  }

  void begin() {
    const Outcome &plain = trials.plain();
    say(llvm::formatv("tuning on {0}, where the defaults take {1:F3} ms", plain.device,
                      plain.seconds * 1e3));
    if (plain.isSimulated)
      printMessage(messages, "tcc", "warning", "the simulator's times say nothing about a GPU's");
    if (file.device == plain.device && file.program == trials.programHash() &&
        file.libraries.find(plain.libraries) != std::string::npos) {
      say("resuming from " + path.string());
      if (!choices().empty())
        current = trials.attempt(choices(), /*mustRepeat=*/false);
    } else {
      if (!file.device.empty())
        say(path.string() +
            " is for another model, other flags, another GPU or other libraries; starting over");
      file = {plain.device, plain.arch, plain.libraries, trials.programHash()};
    }
    file.isFinished = false;
    save();
  }

  Choices choices() const {
    Choices chosen;
    for (const auto &[key, choice] : file.choices)
      chosen[key] = choice.use;
    return chosen;
  }

  /// The choices of steps get their times only when the program is settled.
  std::vector<Candidate> untried(bool ofSteps) {
    std::vector<Candidate> found;
    for (const Tunable &tunable : current.tunables) {
      if (tunable.steps.empty() == ofSteps)
        continue;
      TuningFile::Choice &choice = file.choices[tunable.key];
      choice.use = tunable.candidates[tunable.chosen];
      if (!choice.microseconds.contains(choice.use))
        choice.microseconds[choice.use] = current.microsecondsOf(tunable);
      for (const std::string &name : tunable.candidates)
        if (!choice.hasTried(name))
          found.push_back({&tunable, name});
    }
    return found;
  }

  void reject(const Candidate &candidate, const Error &error) {
    file.choices[candidate.tunable->key].rejected[candidate.name] = error.what();
    say(concatenate("rejected '", candidate.name, "' for ", candidate.tunable->key, ": ",
                    error.what()));
  }

  bool tryOneOfWholeProgram() {
    std::vector<Candidate> left = untried(/*ofSteps=*/false);
    if (left.empty())
      return false;
    auto [tunable, name] = left.front();
    Choices tried = choices();
    tried[tunable->key] = name;
    try {
      Outcome outcome = trials.attempt(tried, /*mustRepeat=*/true);
      say(llvm::formatv("[{0} left] {1}: {2} takes {3:F3} ms against {4:F3}", left.size() - 1,
                        tunable->key, name, outcome.seconds * 1e3, current.seconds * 1e3));
      TuningFile::Choice &choice = file.choices[tunable->key];
      // The earlier time was under other choices.
      choice.microseconds[choice.use] = current.microsecondsOf(*tunable);
      choice.microseconds[name] = outcome.microsecondsOf(*tunable);
      if (outcome.seconds < (1 - leastGainOfCall) * current.seconds) {
        choice.use = name;
        current = std::move(outcome);
      }
    } catch (const Error &error) {
      reject(left.front(), error);
    }
    return true;
  }

  bool tryOneOfEachStep() {
    std::vector<Candidate> round = untried(/*ofSteps=*/true);
    size_t left = round.size();
    if (left == 0)
      return false;
    round.erase(llvm::unique(round, [](const Candidate &x,
                                       const Candidate &y) { return x.tunable == y.tunable; }),
                round.end());
    say(llvm::formatv("[{0} left] timing {1} candidates for single steps", left - round.size(),
                      round.size()));
    tryTogether(round);
    for (Tunable &tunable : current.tunables)
      if (!tunable.steps.empty())
        tunable.chosen = llvm::find(tunable.candidates, file.choices[tunable.key].use) -
                         tunable.candidates.begin();
    return true;
  }

  /// If the results are wrong, halving finds the candidates at fault.
  void tryTogether(llvm::ArrayRef<Candidate> round) {
    Choices tried = choices();
    for (const auto &[tunable, name] : round)
      tried[tunable->key] = name;
    try {
      Outcome outcome = trials.attempt(tried, /*mustRepeat=*/false);
      for (const auto &[tunable, name] : round) {
        TuningFile::Choice &choice = file.choices[tunable->key];
        double time = choice.microseconds[name] = outcome.microsecondsOf(*tunable);
        if (time < (1 - leastGainOfSteps) * choice.microseconds[choice.use])
          choice.use = name;
      }
    } catch (const Error &error) {
      if (round.size() == 1)
        return reject(round.front(), error);
      tryTogether(round.take_front(round.size() / 2));
      tryTogether(round.drop_front(round.size() / 2));
    }
  }

  void finish() {
    try {
      current = trials.attempt(choices(), /*mustRepeat=*/true);
    } catch (const Error &error) {
      file.choices.clear();
      save();
      fail("the fastest choices passed their checks, but fail together, so none is kept: ",
           error.what());
    }
    std::erase_if(file.choices, [&](const auto &entry) {
      return !llvm::is_contained(llvm::map_range(current.tunables, std::mem_fn(&Tunable::key)),
                                 entry.first);
    });
    file.isFinished = true;
    save();
    say(llvm::formatv(
        "wrote {0}: {1} of {2} choices changed, and the model takes {3:F3} ms against {4:F3}",
        path.string(),
        llvm::count_if(current.tunables, [](const Tunable &tunable) { return tunable.chosen > 0; }),
        current.tunables.size(), current.seconds * 1e3, trials.plain().seconds * 1e3));
  }

  void save() {
    file.libraries = current.libraries;
    file.write(path);
  }

  std::filesystem::path path;
  std::ostream &messages;
  TuningFile file;
  Trials trials;
  /// Under the best choices of the whole program so far.
  Outcome current;
};

} // namespace

bool tune(const CompileOptions &options, RunOptions how, std::ostream &messages) {
  return attempt(messages, [&] {
    std::vector<std::filesystem::path> read = withOwnWeights(options, how.weights);
    read.insert(read.end(), {options.firstModel(), how.inputs});
    requireDistinct({options.output}, read);
    {
      AtomicFile probe(options.output);
    }
    if (choosesDevice(how.backend))
      how.backend = TCC_BACKEND_CUDA;
    Tuner(options, how, messages).tune();
  });
}

} // namespace tcc
