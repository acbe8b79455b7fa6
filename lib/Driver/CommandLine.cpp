#include "tcc/Driver/CommandLine.h"

#include "Flags.h"
#include "InternalErrors.h"
#include "Messages.h"
#include "StageLog.h"
#include "tcc/Formats/Paths.h"
#include "tcc/Support/Error.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>

namespace tcc {
namespace {

enum ExitStatus : uint8_t { Success = 0, Failure = 1, WrongCommandLine = 2 };

bool isCompiled(const std::filesystem::path &model) {
  return isCompiledLibrary(model) || hasEnding(model, ".o");
}

void warn(const std::string &text) { printMessage(std::cerr, "tcc", "warning", text); }

void watchTheCompiler(Request &request, const std::vector<std::string> &words) {
  CompileOptions &options = request.options;
  if (request.command == Command::Doctor || isCompiled(options.firstModel()))
    return;
  std::vector<std::filesystem::path> models(options.models.size());
  std::ranges::transform(options.models, models.begin(), &ModelFile::path);
  options.onInternalError = [words, models] { writeReproducer(models, words); };
  options.onStage = [log = StageLog(request.verbose)](std::string_view stage,
                                                      double seconds) mutable {
    log(stage, seconds);
    if (stage == "write") // `tcc run` goes on to other people's code.
      stopBlamingCrashes();
  };
  blameCrashesOnTcc(models, words);
}

bool testTheDevice(const SelfTestOptions &test, const Toolchain &toolchain) {
  bool passes = false;
  attempt(std::cerr,
          [&] { passes = (test.rung.empty() ? selfTest : runRung)(test, toolchain, std::cout); });
  return passes;
}

bool execute(const Request &request) {
  const CompileOptions &options = request.options;
  if (request.command == Command::Check)
    return check(options, std::cerr);
  if (request.selfTest)
    return testTheDevice(*request.selfTest, options.toolchain);
  if (request.command == Command::Doctor)
    return doctor(options.toolchain, std::cout);
  if (request.command == Command::Tune)
    return tune(options, request.how, std::cerr);
  if (request.command != Command::Compile) {
    if (isCompiled(options.firstModel()))
      for (const std::string &flag : request.compileOnlyFlags)
        warn(flag + " has no effect on a library that is already compiled");
    return request.command == Command::Run ? run(options, request.how, std::cerr)
                                           : inspect(options, std::cout, std::cerr);
  }
  if (!request.how.weights.empty())
    warn("an object holds no weights; give them to NAME_load_weights or to tcc run");
  if (!options.link.empty() && options.emit != Form::SharedLibrary)
    warn("--link applies only to NAME.so; link those files into your program");
  return compile(options, std::cerr);
}

/// `tcc operators`, given the words after it. Throws tcc::Error.
void listOperators(const std::vector<std::string> &names) {
  for (const std::string &name : names) {
    if (name == "--help" || name == "-h") {
      std::cout << "tcc operators [NAME...]\n\n"
                   "Lists the ATen operators that have a definition. Given names, such as\n"
                   "aten::add_.Tensor, it prints those that tcc takes.\n";
      return;
    }
    require(!name.starts_with("-"), "unknown flag ", name);
  }
  for (const std::string &name : supportedOperators(names))
    std::cout << name << '\n';
}

/// Otherwise the next file to be opened would take the place of one, and get what is printed.
void occupyClosedStreams() {
  for (int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(stream, F_GETFD) < 0)
      open("/dev/null", O_RDONLY);
}

ExitStatus obey(const std::vector<std::string> &given) {
  std::optional<Request> request;
  try {
    if (!given.empty() && given.front() == crashCommand) {
      reportCrash({given.begin() + 1, given.end()});
      return Failure;
    }
    Arguments arguments(given);
    if (!arguments.own.empty() && arguments.own.front() == "operators") {
      listOperators({arguments.own.begin() + 1, arguments.own.end()});
      return Success;
    }
    request = parseFlags(arguments);
    if (!request)
      return Success;
    watchTheCompiler(*request, arguments.own);
  } catch (const Error &error) {
    printMessage(std::cerr, "tcc", "error", error.what());
    std::cerr << "Run with --help for the flags.\n";
    return WrongCommandLine;
  }
  return execute(*request) ? Success : Failure;
}

} // namespace

int runCommandLine(const std::vector<std::string> &given) {
  std::signal(SIGXFSZ, SIG_IGN); // A write past `ulimit -f` then fails as on a full disk.
  occupyClosedStreams();
  ExitStatus status = obey(given);
  if (status != Success || std::cout.flush().good())
    return status;
  printMessage(std::cerr, "tcc", "error", "cannot write to the standard output");
  return Failure;
}

} // namespace tcc
