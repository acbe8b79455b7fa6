#pragma once

#include <compare>
#include <string>
#include <string_view>
#include <vector>

namespace tcc {

/// A GPU architecture.
struct Arch {
  /// 80 for sm_80.
  int number = 80;
  /// Code for sm_90a and its like runs on that architecture alone.
  bool specific = false;

  /// Reads "sm_80" or "sm_90a". Throws tcc::Error, with the choices, for anything else.
  static Arch parse(std::string_view name);
  std::string name() const;
  /// Whether a cubin for this architecture runs on a device that has number `device`.
  bool runsOn(int device) const;
  /// Whether it multiplies float8 matrices, and rounds to float8 in one instruction.
  bool hasFloat8() const { return number >= 89; }

  auto operator<=>(const Arch &) const = default;
};

/// What a model is compiled for when --arch is not given.
std::vector<Arch> defaultArchs(bool needsFloat8);

} // namespace tcc
