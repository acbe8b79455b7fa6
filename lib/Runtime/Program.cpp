#include "Program.h"

#include "Failure.h"
#include "tcc/Support/TensorLayout.h"

#include <array>

namespace tcc::runtime {

abi::Program tablesOf(const tcc_program *program) {
  require(program != nullptr, "the program is null");
  abi::Program tables{};
  std::memcpy(&tables, program, offsetof(abi::Program, name));
  require(tables.magic == abi::magic, "the program pointer leads to no compiled model");
  if (tables.version < abi::oldestVersion)
    failWith(TCC_INCOMPATIBLE, "the object has format version ", tables.version,
             ", which predates tcc's first release; compile the model again");
  if (tables.version > abi::version)
    failWith(TCC_INCOMPATIBLE, "the object has format version ", tables.version,
             ", but this runtime reads up to version ", abi::version,
             "; link with the runtime of the tcc that compiled it");
  std::memcpy(&tables, program, abi::programBytes(tables.version));
  return tables;
}

bool isModuleState(const abi::Port &port) {
  return port.role == TCC_ROLE_PARAMETER || port.role == TCC_ROLE_BUFFER ||
         port.role == TCC_ROLE_CONSTANT;
}

bool isState(const abi::Port &port) {
  return isModuleState(port) || port.role == TCC_ROLE_RANDOM || port.role == TCC_ROLE_OPTIMIZER ||
         port.role == TCC_ROLE_HYPERPARAMETER;
}

bool isParameterGradient(const abi::Program &program, const abi::Port &port) {
  return port.role == TCC_ROLE_GRADIENT && isState(program.ports[port.primal]);
}

bool isInStateDict(const abi::Port &port) {
  return (port.role == TCC_ROLE_PARAMETER || port.role == TCC_ROLE_BUFFER) &&
         !(port.flags & TCC_PORT_NOT_PERSISTENT);
}

std::vector<std::vector<int64_t>> batchedProjectionPorts(const abi::Program &program) {
  std::vector<int64_t> next(program.ports.count, abi::none);
  std::vector<bool> follows(program.ports.count);
  auto link = [&](const abi::Buffer &first, const abi::Buffer &second) {
    // Entries may want different orders. The first wish wins, and the other matmuls run singly.
    if (first.space != abi::Space::Port || next[first.port] != abi::none || follows[second.port])
      return;
    for (int64_t port = second.port; port != abi::none; port = next[port])
      if (port == first.port)
        return;
    next[first.port] = second.port;
    follows[second.port] = true;
  };
  for (int64_t index = 1; index < program.matmuls.count; ++index) {
    if (abi::Matmul matmul = program.matmuls[index]; matmul.joined) {
      link(program.matmuls[index - 1].b.buffer, matmul.b.buffer);
      link(program.matmuls[index - 1].bias, matmul.bias);
    }
  }
  std::vector<std::vector<int64_t>> runs;
  for (int64_t first = 0; first < program.ports.count; ++first) {
    if (follows[first] || next[first] == abi::none)
      continue;
    runs.emplace_back();
    for (int64_t port = first; port != abi::none; port = next[port])
      runs.back().push_back(port);
  }
  return runs;
}

std::vector<std::string> namesOf(const abi::Port &port) {
  std::vector<std::string> names = {port.name};
  for (const char *alias : port.aliases)
    names.emplace_back(alias);
  return names;
}

std::string describe(const abi::Port &port) {
  static constexpr std::array roles = {"input",
                                       "parameter",
                                       "buffer",
                                       "constant",
                                       "random state",
                                       "output",
                                       "the gradient of output",
                                       "the gradient of",
                                       "optimizer state",
                                       "hyper-parameter"};
  return concatenate(roles.at(port.role), " '", port.name, "'");
}

std::string formatType(DType dtype, const std::vector<int64_t> &shape) {
  return concatenate(nameOf(dtype), formatShape(shape));
}

} // namespace tcc::runtime
