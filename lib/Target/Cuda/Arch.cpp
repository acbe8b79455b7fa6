#include "tcc/Target/Cuda/Arch.h"

#include "tcc/Runtime/Abi.h"
#include "tcc/Support/Error.h"

#include <array>

namespace tcc {

Arch Arch::parse(std::string_view name) {
  constexpr std::array numbers = {80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
  constexpr int firstWithSpecificCode = 90;
  std::string choices;
  for (int number : numbers) {
    for (Arch arch : {Arch{number}, Arch{number, number >= firstWithSpecificCode}})
      if (arch.name() == name)
        return arch;
    choices += (choices.empty() ? "" : ", ") + Arch{number}.name();
  }
  fail("'", name, "' is not a supported architecture; choose from ", choices);
}

std::string Arch::name() const { return concatenate("sm_", number, specific ? "a" : ""); }

bool Arch::runsOn(int device) const { return abi::cubinRunsOn(number, specific, device); }

std::vector<Arch> defaultArchs(bool needsFloat8) { return {{needsFloat8 ? 89 : 80}, {90}}; }

} // namespace tcc
