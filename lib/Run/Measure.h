#pragma once

#include "tcc/Run/Trial.h"

namespace tcc::running {

/// The work of `runTrial`, in this process. It may write to the file `scratch`.
Trial measure(const TrialOptions &options, const std::filesystem::path &scratch);

} // namespace tcc::running
