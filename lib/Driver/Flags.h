#pragma once

#include "Arguments.h"
#include "tcc/Doctor/SelfTest.h"
#include "tcc/Driver/Compile.h"

namespace tcc {

enum class Command : uint8_t { Compile, Check, Run, Tune, Inspect, Doctor };

/// What a command line asks for.
struct Request {
  Command command;
  CompileOptions options;
  RunOptions how;
  bool verbose = false;
  /// For `tcc doctor --test` and `--rung`.
  std::optional<SelfTestOptions> selfTest;
  /// Those that were given, of the flags that mean nothing to a compiled library.
  std::vector<std::string> compileOnlyFlags;
};

/// Gives nothing if it has answered --help or --version. Throws tcc::Error.
std::optional<Request> parseFlags(const Arguments &arguments);

} // namespace tcc
