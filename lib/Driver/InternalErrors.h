// What the command does about a fault of its own: it says so, and writes a reproducer.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tcc {

/// The first word of the command line with which a crashed tcc starts itself again.
inline constexpr std::string_view crashCommand = "--report-internal-error";

/// From now on a crash is reported for these models and command line. It is for the whole process.
void blameCrashesOnTcc(const std::vector<std::filesystem::path> &models,
                       const std::vector<std::string> &words);
/// For when code of the user's or of NVIDIA's is about to run.
void stopBlamingCrashes();

/// `words` follow `crashCommand`: the signal's name, the models, an empty word, and the first
/// command line.
void reportCrash(const std::vector<std::string> &words);

void writeReproducer(const std::vector<std::filesystem::path> &models,
                     const std::vector<std::string> &words);

} // namespace tcc
