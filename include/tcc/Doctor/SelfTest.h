// `tcc doctor --test`: small models, from one kernel to whole training steps, compiled and run on
// the user's device and compared with float64 on the host. Each is a rung of a ladder.
#pragma once

#include "tcc/Target/Toolchain.h"
#include "tcc/runtime.h"

#include <iosfwd>

namespace tcc {

struct SelfTestOptions {
  tcc_backend backend = TCC_BACKEND_DEFAULT;
  /// Globs of the rungs to run; all of them if there are none.
  std::vector<std::string> only;
  /// For each rung.
  unsigned secondsAllowed = 60;
  /// The JSON file to write, if not empty.
  std::filesystem::path report;
  /// If not empty, `runRung` runs this one.
  std::string rung;
};

/// Runs each rung in a process of its own, and returns whether none failed. Throws tcc::Error.
bool selfTest(const SelfTestOptions &options, const Toolchain &toolchain, std::ostream &text);

/// Runs one rung in this process, and returns whether it did not fail. Throws tcc::Error.
bool runRung(const SelfTestOptions &options, const Toolchain &toolchain, std::ostream &text);

} // namespace tcc
