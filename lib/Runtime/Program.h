/// Questions about an object's tables that need no device.
#pragma once

#include "tcc/Runtime/Abi.h"
#include "tcc/Support/DType.h"

#include <string>
#include <vector>

namespace tcc::runtime {

/// The tables behind `program`, if this runtime can read them. What an earlier format lacks is
/// zero, so nothing else needs to look at the version.
abi::Program tablesOf(const tcc_program *program);

/// Whether its ranks are replicas of one model; and whether it has any, replicas or not.
inline bool isReplicated(const abi::Program &program) { return program.fewestReplicas > 0; }
inline bool usesRanks(const abi::Program &program) {
  return isReplicated(program) || program.collectives.count > 0;
}

/// A parameter, buffer or constant: state that the PyTorch module has too.
bool isModuleState(const abi::Port &port);
/// Those, and random state, optimizer state and hyper-parameters.
bool isState(const abi::Port &port);
bool isParameterGradient(const abi::Program &program, const abi::Port &port);
/// A parameter or a persistent buffer, which files of weights hold.
bool isInStateDict(const abi::Port &port);

/// The runs of ports that batched projections want side by side, each in order.
std::vector<std::vector<int64_t>> batchedProjectionPorts(const abi::Program &program);

inline DType dtypeOf(const abi::Port &port) { return static_cast<DType>(port.dtype); }
/// The port's name, then its aliases.
std::vector<std::string> namesOf(const abi::Port &port);
/// For messages: "input 'x'", "the gradient of 'fc.weight'".
std::string describe(const abi::Port &port);
/// Such as "f32[2, 3]".
std::string formatType(DType dtype, const std::vector<int64_t> &shape);

} // namespace tcc::runtime
