#pragma once

#include <cstdint>
#include <string>

namespace tcc {

/// `--max-size=INPUT:DIM=N` or `--min-size=INPUT:DIM=N`. `--min-size=N` has no input.
struct SizeLimit {
  std::string input;
  int64_t dim;
  int64_t size;
};

} // namespace tcc
