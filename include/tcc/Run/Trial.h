// One run of a compiled library for `tcc tune`: what it computes, and how long it takes.
#pragma once

#include "tcc/Run/Run.h"
#include "tcc/Run/Sketch.h"

namespace tcc {

struct TrialOptions {
  /// Its `inputs` are for its `entry`. Entries without a file get random inputs.
  RunOptions run;
  /// As the report's `input_shapes`.
  std::map<std::string, std::vector<int64_t>> inputShapes;
  /// It computes everything a second time, and fails unless the bits are the same.
  bool mustRepeat = false;
  /// 0 sets no limit.
  unsigned secondsAllowed = 0;
};

struct Trial {
  std::string device, libraries;
  int arch = 0;
  bool isSimulated = false;
  /// Of one call of each entry.
  double seconds = 0;
  /// Counted through all entries.
  std::vector<double> stepSeconds;
  Sketches results;
};

/// Runs in a child process, since a fault on the device ends all use of it in a process. The caller
/// must have neither threads nor an open device. `mailbox` is a file for the child's answer. Throws
/// tcc::Error with whatever went wrong.
Trial runTrial(const TrialOptions &options, const std::filesystem::path &mailbox);

} // namespace tcc
