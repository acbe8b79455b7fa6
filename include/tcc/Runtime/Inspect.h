// What `tcc inspect` and `tcc doctor` learn through the runtime.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tcc {

/// The signature, state, architectures and memory of the program in a shared library, as text.
/// Throws tcc::Error.
std::string describeLibrary(const std::filesystem::path &library);

/// Whether something that tcc uses is there.
struct Finding {
  std::string name;
  bool isFound;
  /// Where or what it is; or else the problem and its remedy.
  std::string text;
};

/// The driver, its GPUs, NVIDIA's libraries and the simulator.
std::vector<Finding> surveyRuntime();

} // namespace tcc
