#pragma once

#include "tcc/Driver/Compile.h"

namespace tcc {

/// The files of one compile. None appears until all have been written in full.
class Outputs {
public:
  /// Throws tcc::Error for a mistake in the paths, before any time goes into compiling.
  explicit Outputs(const CompileOptions &options);

  void commit() const;

  std::string main;
  std::string header;
  std::string report;

private:
  std::filesystem::path headerPath() const;
  std::string dependencyRule() const;

  const CompileOptions &options;
};

} // namespace tcc
