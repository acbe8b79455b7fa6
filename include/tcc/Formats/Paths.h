// Which files a path from the user stands for. Faults are tcc::Errors.
#pragma once

#include <filesystem>
#include <vector>

namespace tcc {

/// In any letter case. `ending` is in lower case, such as ".so".
bool hasEnding(const std::filesystem::path &path, std::string_view ending);

/// Throws if a file is both written and read, or written twice. Empty paths are skipped.
void requireDistinct(const std::vector<std::filesystem::path> &written,
                     const std::vector<std::filesystem::path> &read);

/// The file of weights, or the index of shards, that stands for a folder. A file stands for itself.
std::filesystem::path weightsAt(const std::filesystem::path &path);
/// That file and its shards. Nothing if they are unreadable, which loading them reports.
std::vector<std::filesystem::path> filesOfWeights(const std::filesystem::path &path);

} // namespace tcc
