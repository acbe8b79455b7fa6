// The file that `tcc tune` writes and --tuning reads. See docs/tuning.md.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace tcc {

struct TuningFile {
  struct Choice {
    bool hasTried(const std::string &candidate) const {
      return microseconds.contains(candidate) || rejected.contains(candidate);
    }

    std::string use;
    std::map<std::string, double> microseconds;
    /// Each with the reason.
    std::map<std::string, std::string> rejected;
  };

  /// Throws tcc::Error.
  static TuningFile read(const std::filesystem::path &path);
  void write(const std::filesystem::path &path) const;

  /// It is empty in the files with which `tcc tune` tries candidates.
  std::string device;
  int arch = 0;
  std::string libraries;
  /// A hash of the program without tuning. `tcc tune` resumes only from a file for the same.
  std::string program;
  bool isFinished = false;
  std::map<std::string, Choice> choices;
};

} // namespace tcc
