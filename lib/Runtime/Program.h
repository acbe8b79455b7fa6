/// Questions about an object's tables that need no device.
#pragma once

#include "tcc/Runtime/Abi.h"
#include "tcc/Support/DType.h"

#include <string>
#include <vector>

namespace tcc::runtime {

/// The tables behind `program`, if this runtime can read them.
const abi::Program &tablesOf(const tcc_program *program);

/// Whether its ranks are replicas of one model; and whether it has any, replicas or not.
inline bool isReplicated(const abi::Program &program) {
  return program.version >= 3 && program.fewestReplicas > 0;
}
inline bool usesRanks(const abi::Program &program) {
  return isReplicated(program) || (program.version >= 3 && program.collectives.count > 0);
}

inline abi::Table<abi::Setting> settingsOf(const abi::Program &program) {
  return program.version >= 4 ? program.settings : abi::Table<abi::Setting>{};
}
inline bool trains(const abi::Program &program) {
  return program.entries.count > 0 && std::string_view(program.entries[0].name) == "step";
}

/// A parameter, buffer or constant: state that the PyTorch module has too.
bool isModuleState(const abi::Port &port);
/// Those, and random state, optimizer state and hyper-parameters.
bool isState(const abi::Port &port);
bool isParameterGradient(const abi::Program &program, const abi::Port &port);
/// A parameter or a persistent buffer, which files of weights hold.
bool isInStateDict(const abi::Port &port);
/// For each port, whether any step touches it.
std::vector<bool> portsInUse(const abi::Program &program);

/// The runs of ports that joined products want side by side, each in order.
std::vector<std::vector<int64_t>> siblingPorts(const abi::Program &program);

inline DType dtypeOf(const abi::Port &port) { return static_cast<DType>(port.dtype); }
/// The port's name, then its aliases.
std::vector<std::string> namesOf(const abi::Port &port);
/// For messages: "input 'x'", "the gradient of 'fc.weight'".
std::string describe(const abi::Port &port);
/// Its strings lie in the object.
tcc_step_info describeStep(const abi::Program &program, const abi::Entry &entry, int64_t index);
/// Such as "f32[2, 3]".
std::string formatType(DType dtype, const std::vector<int64_t> &shape);

/// The value of every abi::Size for one choice of the size symbols.
class Sizes {
public:
  /// Constants can be read at once; slots only after bind(). Without a number of ranks, shares are
  /// as large as they can be.
  explicit Sizes(const abi::Program &program, int rank = 0, int ranks = 0)
      : program(program), rank(rank), ranks(ranks) {}

  /// Checks `symbols` against the program's ranges and guards. Cheap if they have not changed.
  void bind(const int64_t *symbols);

  const std::vector<int64_t> &symbols() const { return boundSymbols; }
  int64_t operator()(abi::Size size) const { return size >= 0 ? size : slots.at(~size); }
  std::vector<int64_t> shapeOf(const abi::Port &port) const;
  size_t bytesOf(const abi::Port &port) const;

private:
  void evaluate();
  void checkRange(const abi::Symbol &symbol, int64_t value) const;

  const abi::Program &program;
  int rank, ranks;
  bool bound = false;
  std::vector<int64_t> boundSymbols;
  std::vector<int64_t> slots;
};

/// The size symbols at which the inputs have these shapes. Throws if there are none.
std::vector<int64_t> inferSymbols(const abi::Program &program,
                                  const std::vector<std::vector<int64_t>> &inputShapes);

} // namespace tcc::runtime
