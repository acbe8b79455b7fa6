#pragma once

#include "tcc/Runtime/Abi.h"

#include <string>
#include <string_view>

namespace tcc::runtime {

class Resources;

/// Whether what `tcc tune` timed is what a model runs on. An offer's number means another algorithm
/// on another device, or in another version of its library.
class Tuning {
public:
  explicit Tuning(const Resources &resources);

  /// Notes a library that the model has loaded, and returns whether the steps' offers hold for it.
  bool holdsFor(std::string_view library, size_t version);
  /// As abi::Program::tunedLibraries.
  const std::string &libraries() const { return loaded; }
  /// What differs, or empty.
  const std::string &mismatch() const { return difference; }

private:
  const abi::Program &program;
  bool isSameDevice;
  std::string loaded, difference;
};

} // namespace tcc::runtime
