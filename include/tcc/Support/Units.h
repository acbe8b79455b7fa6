#pragma once

#include "tcc/Support/Error.h"

#include <array>
#include <iomanip>

namespace tcc {

/// Such as "512 bytes" or "1.50 GiB".
inline std::string formatBytes(int64_t bytes) {
  constexpr std::array units = {"bytes", "KiB", "MiB", "GiB", "TiB"};
  constexpr double step = 1024;
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= step && unit + 1 < units.size(); ++unit)
    amount /= step;
  return concatenate(std::fixed, std::setprecision(unit == 0 ? 0 : 2), amount, " ", units.at(unit));
}

} // namespace tcc
