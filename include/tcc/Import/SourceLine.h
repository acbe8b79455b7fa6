#pragma once

#include <string>

namespace tcc {

/// `--trust-gradient=FILE:LINE`
struct SourceLine {
  /// The last parts of a path.
  std::string file;
  unsigned line;
};

} // namespace tcc
