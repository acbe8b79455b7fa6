#pragma once

#include "llvm/Support/JSON.h"

#include <filesystem>

namespace tcc::selftest {

/// What became of a rung. Its process hands this to the self-test as JSON.
struct Outcome {
  static constexpr const char *passed = "passed", *failed = "failed", *skipped = "skipped";

  std::string status = failed;
  /// Why it failed or was skipped, or else the speed that it measured.
  std::string message;
  std::string device;
  bool isSimulated = false;
  /// The largest error, as a share of what is allowed.
  std::optional<double> errorShare;
  std::optional<double> speed;
};

llvm::json::Value toJSON(const Outcome &outcome);
bool fromJSON(const llvm::json::Value &json, Outcome &outcome, llvm::json::Path path);

/// The line that says so, with a failure's message under it.
std::string describe(const std::string &rung, const std::string &subject, const Outcome &outcome);

void writeJson(const std::filesystem::path &path, const llvm::json::Value &json);

} // namespace tcc::selftest
