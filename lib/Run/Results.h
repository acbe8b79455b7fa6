#pragma once

#include "Model.h"

namespace tcc::running {

/// Writes the outputs, the gradients, and the inputs and module state that the run has updated.
void writeResults(const std::filesystem::path &path, const Model &model, const Entries &entries,
                  const Ports &ports);

} // namespace tcc::running
