#pragma once

#include "tcc/Support/Error.h"

#include <cstdlib>

namespace tcc::runtime {

/// Empty if it is not set.
inline std::string variable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

inline bool isSwitchedOn(const char *name) {
  std::string value = variable(name);
  require(value.empty() || value == "0" || value == "1", name, " is '", value,
          "', but must be 0 or 1");
  return value == "1";
}

} // namespace tcc::runtime
