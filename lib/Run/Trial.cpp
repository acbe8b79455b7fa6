#include "tcc/Run/Trial.h"

#include "Measure.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Files.h"
#include "tcc/Support/Json.h"
#include "tcc/Support/JsonWriter.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

namespace tcc {
namespace {

std::string encode(const Trial &trial) {
  JsonWriter json;
  json.object([&] {
    json.attribute("device", trial.device);
    json.attribute("libraries", trial.libraries);
    json.attribute("arch", trial.arch);
    json.attribute("simulated", trial.isSimulated);
    json.attribute("seconds", trial.seconds);
    json.attribute("steps", trial.stepSeconds);
    json.attributeObjects("results", trial.results, [&](const auto &named) {
      json.attribute("name", named.first);
      json.attribute("group", named.second.group);
      json.attribute("sums", named.second.sums);
      json.attribute("not_finite", named.second.notFinite);
    });
  });
  return json.str();
}

Trial decode(Json json) {
  auto numbers = [](Json list) {
    std::vector<double> values;
    for (Json element : list.elements())
      values.push_back(element.asDouble());
    return values;
  };
  Trial trial{.device = std::string(json["device"].asString()),
              .libraries = std::string(json["libraries"].asString()),
              .arch = static_cast<int>(json["arch"].asInt()),
              .isSimulated = json["simulated"].asBool(),
              .seconds = json["seconds"].asDouble(),
              .stepSeconds = numbers(json["steps"])};
  for (Json result : json["results"].elements())
    trial.results.emplace(result["name"].asString(),
                          Sketch{std::string(result["group"].asString()), numbers(result["sums"]),
                                 result["not_finite"].asInt()});
  return trial;
}

/// An exception that leaves this must not unwind into the parent's work.
[[noreturn]] void answer(const TrialOptions &options,
                         const std::filesystem::path &mailbox) noexcept {
  alarm(options.secondsAllowed);
  try {
    writeFileAtomically(mailbox, encode(running::measure(options, mailbox)));
    _exit(EXIT_SUCCESS);
  } catch (const std::exception &error) {
    writeFileAtomically(mailbox, error.what());
    _exit(EXIT_FAILURE);
  }
}

} // namespace

Trial runTrial(const TrialOptions &options, const std::filesystem::path &mailbox) {
  pid_t child = fork();
  require(child >= 0, "cannot start a process: ", std::strerror(errno));
  if (child == 0)
    answer(options, mailbox);
  int status = 0;
  require(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child,
          "cannot wait for a process: ", std::strerror(errno));
  if (WIFSIGNALED(status)) {
    require(WTERMSIG(status) != SIGALRM, "it did not finish within ", options.secondsAllowed, " s");
    fail("its process died: ", strsignal(WTERMSIG(status)));
  }
  MappedFile file(mailbox);
  require(WEXITSTATUS(status) == EXIT_SUCCESS, file.bytes());
  return decode(JsonDocument(file.bytes(), "a trial's answer").root());
}

} // namespace tcc
