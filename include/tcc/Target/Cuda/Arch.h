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
  /// Whether it computes in bf16, compares it and converts it to any type, without going through
  /// f32.
  bool hasBFloat16Arithmetic() const { return number >= 90; }
  bool hasDependentLaunch() const { return number >= 90; }
  /// The architecture whose PTX it gets. Those after sm_90 get that of sm_90: the kernels use
  /// nothing that they add, and the simulator could not check it.
  Arch ptxArch() const;

  auto operator<=>(const Arch &) const = default;
};

/// What a model is compiled for when --arch is not given.
std::vector<Arch> defaultArchs(bool needsFloat8);

} // namespace tcc
