/// What each entry of a program is, and what belongs to it. None of this needs a device.
#pragma once

#include "Program.h"

namespace tcc::runtime {

/// The entry, with `kind`, `primary` and `memory` filled in. Throws if there is none.
abi::Entry entryOf(const abi::Program &program, int64_t index);

/// Whether any entry is a training step.
bool trains(const abi::Program &program);

/// Whether the entries of `scope` have what belongs to `owner`.
constexpr bool covers(abi::Owner scope, abi::Owner owner) {
  return scope == abi::everyEntry || owner == abi::everyEntry || scope == owner;
}
/// The scope of an entry from entryOf.
constexpr abi::Owner scopeOf(const abi::Entry &entry) { return abi::onlyFor(entry.primary); }

bool hasSymbols(const abi::Program &program, abi::Owner scope);

/// For each port, whether it is marked as updated, and not only by the steps of other scopes.
std::vector<bool> updatedPorts(const abi::Program &program, abi::Owner scope);

/// Which entries have each port.
class PortUse {
public:
  explicit PortUse(const abi::Program &program);

  /// Whether any step reads or writes it.
  bool isTouched(int64_t port) const { return touched[abi::everyEntry][port]; }
  /// False for what another scope owns, and for state and gradients that only other scopes touch.
  bool has(abi::Owner scope, int64_t port) const;

private:
  const abi::Program &program;
  std::vector<std::vector<bool>> touched; ///< By scope, then by port.
};

} // namespace tcc::runtime
