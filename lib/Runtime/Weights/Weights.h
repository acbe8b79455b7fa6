#pragma once

#include "State.h"

#include <filesystem>

namespace tcc::runtime {

/// Loads `state` from files of weights, later ones overriding earlier ones. Everything is checked
/// before anything is written. `flags` are TCC_WEIGHTS_*.
void loadWeights(State &state, const abi::Program &program,
                 const std::vector<std::filesystem::path> &paths, uint64_t flags);

} // namespace tcc::runtime
