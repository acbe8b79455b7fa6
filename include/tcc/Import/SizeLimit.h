#pragma once

#include <cstdint>
#include <string>

namespace tcc {

/// `--max-size=INPUT:DIM=N`
struct SizeLimit {
  std::string input;
  int64_t dim;
  int64_t most;
};

} // namespace tcc
