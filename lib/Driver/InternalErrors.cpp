#include "InternalErrors.h"

#include "Messages.h"
#include "tcc/Driver/Reproducer.h"
#include "tcc/Formats/Paths.h"
#include "tcc/Formats/Pt2Archive.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Files.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <iostream>

namespace fs = std::filesystem;

namespace tcc {
namespace {

constexpr std::array<std::pair<int, const char *>, 5> crashes = {{{SIGSEGV, "SIGSEGV"},
                                                                  {SIGABRT, "SIGABRT"},
                                                                  {SIGBUS, "SIGBUS"},
                                                                  {SIGFPE, "SIGFPE"},
                                                                  {SIGILL, "SIGILL"}}};
constexpr size_t placeOfSignal = 2;

std::vector<std::string> restartWords;
std::vector<const char *> restartArguments;

/// Nothing in this process can be trusted any more, so a fresh one does the work.
void restart(int number) {
  // Threads often meet one fault together. The exec ends those that came later.
  static std::atomic_flag isRestarting;
  while (isRestarting.test_and_set())
    pause();
  for (auto [signal, name] : crashes)
    if (signal == number)
      restartArguments[placeOfSignal] = name;
  execv("/proc/self/exe", const_cast<char *const *>(restartArguments.data()));
  std::signal(number, SIG_DFL);
  raise(number);
}

std::string forShell(const std::string &word) {
  constexpr std::string_view marks = "-_=/.,:+@";
  auto isPlain = [&](unsigned char c) {
    return std::isalnum(c) || marks.find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, isPlain))
    return word;
  std::string quoted = "'";
  for (char c : word)
    quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

} // namespace

void blameCrashesOnTcc(const std::vector<fs::path> &models, const std::vector<std::string> &words) {
  restartWords = {"tcc", std::string(crashCommand), ""};
  restartWords.insert(restartWords.end(), models.begin(), models.end());
  restartWords.emplace_back();
  restartWords.insert(restartWords.end(), words.begin(), words.end());
  restartArguments.assign(restartWords.size() + 1, nullptr);
  std::ranges::transform(restartWords, restartArguments.begin(), &std::string::c_str);

  static std::array<char, 1 << 16> spare; // For when the main stack has overflowed.
  stack_t stack{.ss_sp = spare.data(), .ss_size = spare.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_handler = restart;
  action.sa_flags = SA_ONSTACK | SA_NODEFER;
  for (auto [signal, name] : crashes)
    sigaction(signal, &action, nullptr);
}

void stopBlamingCrashes() {
  for (auto [signal, name] : crashes)
    std::signal(signal, SIG_DFL);
}

void reportCrash(const std::vector<std::string> &words) {
  auto gap = std::ranges::find(words, "");
  require(gap != words.end() && gap - words.begin() >= 2, crashCommand, " is for tcc's own use");
  printMessage(std::cerr, "tcc", "error", concatenate(internalError, "it crashed with ", words[0]));
  writeReproducer({words.begin() + 1, gap}, {gap + 1, words.end()});
}

void writeReproducer(const std::vector<fs::path> &models, const std::vector<std::string> &words) {
  try {
    std::string folder = fs::temp_directory_path() / "tcc-reproducer-XXXXXX";
    require(mkdtemp(folder.data()) != nullptr, "there is no room for ", folder);
    std::vector<std::string> rewritten = words;
    for (size_t index = 0; index < models.size(); ++index) {
      const fs::path &model = models[index];
      bool isText = hasEnding(model, ".mlir");
      // Among several, a file keeps its name, which may be that of its entry.
      fs::path file = Pt2Archive::fileOf(model);
      fs::path copy = models.size() > 1 ? std::to_string(index) / file.filename()
                      : isText          ? "model.mlir"
                                        : "model.pt2";
      fs::create_directories((folder / copy).parent_path());
      writeFileAtomically(folder / copy,
                          isText ? std::string(MappedFile(model).bytes()) : withoutWeights(model));
      for (std::string &word : rewritten)
        if (size_t start = word == model ? 0 : word.find('=') + 1;
            !word.starts_with('-') && word.substr(start) == model)
          word.replace(start, file.native().size(), copy);
    }
    std::string command = "tcc";
    for (const std::string &word : rewritten)
      command += " " + forShell(word);
    writeFileAtomically(fs::path(folder) / "command",
                        concatenate("# tcc " TCC_VERSION "\n", command, "\n"));
    printMessage(std::cerr, "tcc", "note",
                 concatenate("please report it with ", folder,
                             ", which has the command and the model, without its weights"));
  } catch (const std::exception &error) {
    printMessage(std::cerr, "tcc", "note",
                 concatenate("cannot write a reproducer: ", error.what()));
  }
}

} // namespace tcc
