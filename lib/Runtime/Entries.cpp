#include "Entries.h"

#include "Step.h"
#include "tcc/Support/Error.h"

namespace tcc::runtime {

static tcc_entry_kind inferKind(const abi::Program &program, int64_t index) {
  for (abi::Argument argument : program.entries[index].arguments)
    if (program.ports[argument.port].role == TCC_ROLE_OUTPUT_GRADIENT)
      return TCC_ENTRY_BACKWARD;
  for (abi::Port port : program.ports)
    if (port.role == TCC_ROLE_HYPERPARAMETER)
      return index == 0 ? TCC_ENTRY_STEP : TCC_ENTRY_ACCUMULATE;
  return TCC_ENTRY_FORWARD;
}

abi::Entry entryOf(const abi::Program &program, int64_t index) {
  require(index >= 0 && index < program.entries.count, "there is no entry ", index);
  abi::Entry entry = program.entries[index];
  if (entry.kind == 0)
    entry.kind = inferKind(program, index);
  if (entry.kind == TCC_ENTRY_FORWARD || entry.kind == TCC_ENTRY_STEP)
    entry.primary = index;
  if (!entry.hasOwnMemory)
    entry.memory = {program.savedBytes, program.workspaceBytes, program.libraryWorkspaceOffset,
                    program.libraryWorkspaceBytes};
  return entry;
}

bool trains(const abi::Program &program) {
  for (int64_t index = 0; index < program.entries.count; ++index)
    if (entryOf(program, index).kind == TCC_ENTRY_STEP)
      return true;
  return false;
}

bool hasSymbols(const abi::Program &program, abi::Owner scope) {
  for (abi::Symbol symbol : program.symbols)
    if (covers(scope, program.ports[symbol.port].entry))
      return true;
  return false;
}

std::vector<bool> updatedPorts(const abi::Program &program, abi::Owner scope) {
  std::vector<bool> own(program.ports.count), others(program.ports.count);
  for (int64_t index = 0; index < program.entries.count; ++index) {
    abi::Entry entry = entryOf(program, index);
    for (abi::Step step : entry.steps)
      for (abi::Result result : step.results)
        if (result.buffer.space == abi::Space::Port)
          (scopeOf(entry) == scope ? own : others).at(result.buffer.port) = true;
  }
  for (int64_t port = 0; port < program.ports.count; ++port)
    own[port] = (program.ports[port].flags & TCC_PORT_UPDATED) && (own[port] || !others[port]);
  return own;
}

PortUse::PortUse(const abi::Program &program)
    : program(program), touched(program.entries.count + 1, std::vector<bool>(program.ports.count)) {
  for (int64_t entry = 0; entry < program.entries.count; ++entry) {
    std::vector<bool> &inScope = touched.at(scopeOf(entryOf(program, entry)));
    for (const std::unique_ptr<Step> &step : makeSteps(program, entry))
      for (const abi::Buffer &buffer : step->buffers())
        if (buffer.space == abi::Space::Port)
          inScope.at(buffer.port) = touched[abi::everyEntry][buffer.port] = true;
  }
}

bool PortUse::has(abi::Owner scope, int64_t port) const {
  abi::Port record = program.ports[port];
  if (isState(record) || isParameterGradient(program, record))
    return touched[scope][port] || !isTouched(port);
  return covers(scope, record.entry);
}

} // namespace tcc::runtime
