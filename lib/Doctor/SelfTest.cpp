// Starts each rung's process. This one never calls the driver, so no fault of a GPU can stop it.
#include "tcc/Doctor/SelfTest.h"

#include "Ladder.h"
#include "Outcome.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Files.h"
#include "tcc/Support/Printable.h"
#include "tcc/Target/Scratch.h"
#include "tcc/Transforms/Glob.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Program.h"

#include <unistd.h>

#include <chrono>

namespace tcc {
namespace selftest {
namespace {

using Words = std::vector<std::string>;

/// Raised when a key changes its meaning or goes. New keys do not raise it.
constexpr int reportVersion = 1;

/// A change under which a rung that failed is tried again, to narrow its fault down.
struct Retry {
  Words variables, flags;

  std::string name() const { return variables.empty() ? flags.front() : variables.front(); }
};

std::vector<Retry> retries() {
  return {{.variables = {"TCC_DISABLE=all"}}, {.flags = {"--ptxas-unoptimized"}}};
}

struct Stopwatch {
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

struct Process {
  std::string printed;
  /// Empty if it ended by itself.
  std::string howItDied;
  bool timedOut = false;
};

class SelfTest {
public:
  SelfTest(const SelfTestOptions &options, const Toolchain &toolchain, std::ostream &text)
      : options(options), toolchain(toolchain), text(text) {}

  bool perform() {
    std::vector<Rung> rungs = chooseRungs();
    writeReport(); // A wrong path shows before the minute is spent.
    Process doctor = start({}, {});
    survey = printable(doctor.printed + doctor.howItDied, "\n");
    text << survey << "Self-test\n" << std::flush;
    for (const Rung &rung : rungs) {
      climb(rung);
      writeReport();
    }
    text << llvm::formatv("{0} passed, {1} failed, {2} skipped in {3:F0} s on {4}\n",
                          tally[Outcome::passed], tally[Outcome::failed], tally[Outcome::skipped],
                          total.seconds(), device.empty() ? "no device" : device)
                .str();
    if (isSimulated)
      text << "That is the simulator, so this says nothing about a GPU.\n";
    if (!options.report.empty())
      text << "Attach " << printable(options.report.string()) << " to a bug report.\n";
    return tally[Outcome::failed] == 0;
  }

private:
  std::vector<Rung> chooseRungs() const {
    std::vector<Rung> all = ladder(/*isSimulated=*/false), chosen;
    std::vector<bool> isNamed(all.size(), options.only.empty());
    for (const std::string &glob : options.only) {
      llvm::GlobPattern pattern = compileGlob("--only", glob);
      auto matches = [&](const Rung &rung) { return pattern.match(rung.name); };
      require(llvm::any_of(all, matches), "--only=", glob, " matches no rung");
      for (auto [index, rung] : llvm::enumerate(all))
        isNamed[index] = isNamed[index] || matches(rung);
    }
    for (auto [index, rung] : llvm::enumerate(all))
      if (isNamed[index])
        chosen.push_back(std::move(rung));
    return chosen;
  }

  /// Runs `tcc doctor FLAGS`. Whatever it leaves in its TMPDIR goes, even if it is killed.
  Process start(const Words &flags, Words variables) const {
    Scratch temporary;
    Words command = {std::filesystem::read_symlink("/proc/self/exe"), "doctor"};
    llvm::append_range(command, flags);
    for (const auto &[flag, path] :
         {std::pair("--ptxas=", toolchain.ptxas), std::pair("--libdevice=", toolchain.libdevice)})
      if (!path.empty())
        command.push_back(flag + path.string());
    if (toolchain.ptxasUnoptimized)
      command.emplace_back("--ptxas-unoptimized");
    // Of two settings of a variable, the first counts.
    variables.push_back("TMPDIR=" + temporary.pathOf("").string());
    for (char **variable = environ; *variable; ++variable)
      variables.emplace_back(*variable);

    std::string log = temporary.write("log", ""), reason;
    Stopwatch stopwatch;
    int status = llvm::sys::ExecuteAndWait(
        command.front(), llvm::to_vector_of<llvm::StringRef>(command),
        llvm::to_vector_of<llvm::StringRef>(variables), {"", log, log}, options.secondsAllowed,
        /*MemoryLimit=*/0, &reason);
    Process process{.printed = temporary.read("log"),
                    .timedOut = status < 0 && stopwatch.seconds() >= options.secondsAllowed};
    if (process.timedOut)
      process.howItDied = concatenate("it did not finish within ", options.secondsAllowed, " s\n");
    else if (status < 0)
      process.howItDied = concatenate("its process died: ", reason, "\n");
    return process;
  }

  std::pair<Outcome, Process> attempt(const Rung &rung, Retry change = {}) const {
    Scratch scratch;
    std::string file = scratch.write("outcome.json", "");
    change.flags.insert(change.flags.end(), {"--rung=" + rung.name, "--output=" + file});
    if (options.backend != TCC_BACKEND_DEFAULT)
      change.flags.emplace_back(options.backend == TCC_BACKEND_CUDA  ? "--device=cuda"
                                : options.backend == TCC_BACKEND_SIM ? "--device=sim"
                                                                     : "--device=auto");
    Process process = start(change.flags, change.variables);
    std::optional<Outcome> outcome =
        llvm::expectedToOptional(llvm::json::parse<Outcome>(scratch.read("outcome.json")));
    if (!outcome || !process.howItDied.empty())
      outcome = Outcome{.message = process.howItDied + process.printed};
    return {*outcome, process};
  }

  void climb(const Rung &rung) {
    Stopwatch stopwatch;
    auto [outcome, process] = attempt(rung);
    double seconds = stopwatch.seconds();
    llvm::json::Array passesWith;
    if (outcome.status == Outcome::failed && !process.timedOut) {
      outcome.message = llvm::StringRef(outcome.message).rtrim();
      for (const Retry &retry : retries()) {
        if (attempt(rung, retry).first.status == Outcome::passed) {
          passesWith.emplace_back(retry.name());
          outcome.message += concatenate("\nIt passes with ", retry.name(), ".");
        }
      }
    }
    text << describe(rung.name, rung.subject, outcome) << std::flush;

    ++tally[outcome.status];
    if (!outcome.device.empty())
      std::tie(device, isSimulated) = std::pair(outcome.device, outcome.isSimulated);
    llvm::json::Object &record = *records.emplace_back(outcome).getAsObject();
    record["name"] = rung.name;
    record["subject"] = rung.subject;
    record["seconds"] = seconds;
    record["passes_with"] = std::move(passesWith);
    record["printed"] = printable(process.printed, "\n");
  }

  void writeReport() {
    if (options.report.empty())
      return;
    llvm::json::Object report{{"version", reportVersion}, {"tcc", TCC_VERSION},
                              {"device", device},         {"simulated", isSimulated},
                              {"doctor", survey},         {"seconds", total.seconds()},
                              {"rungs", records}};
    for (const char *status : {Outcome::passed, Outcome::failed, Outcome::skipped})
      report[status] = tally[status];
    writeJson(options.report, std::move(report));
  }

  const SelfTestOptions &options;
  const Toolchain &toolchain;
  std::ostream &text;
  Stopwatch total;
  std::string survey, device;
  bool isSimulated = false;
  std::map<std::string, int> tally;
  std::vector<llvm::json::Value> records;
};

} // namespace
} // namespace selftest

bool selfTest(const SelfTestOptions &options, const Toolchain &toolchain, std::ostream &text) {
  return selftest::SelfTest(options, toolchain, text).perform();
}

} // namespace tcc
