#pragma once

#include "tcc/Support/Json.h"

namespace tcc::importer {

/// For each value that the model returns, flattened: the dictionary keys and field names that lead
/// to it, as in "loss" or "hidden_states_2", or "" if only positions do.
std::vector<std::string> outputNames(const Json &graphModule);

/// For each argument of `forward`, flattened: its name and the keys that lead to it, as in
/// "batch_0".
std::vector<std::string> inputPaths(const Json &graphModule);

} // namespace tcc::importer
