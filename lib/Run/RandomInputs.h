#pragma once

#include "Ports.h"

namespace tcc::running {

/// Dense elements that are the same in every run. Floats are normal, integers are 0 or 1, which
/// most indices may be, and bools are true.
std::string randomElements(const Port &port);

/// Writes a file of inputs for the ports. `shapes` has each input under its name, after `prefix`.
void writeRandomInputs(const std::filesystem::path &path, const Ports &ports,
                       const std::map<std::string, std::vector<int64_t>> &shapes,
                       const std::string &prefix);

} // namespace tcc::running
