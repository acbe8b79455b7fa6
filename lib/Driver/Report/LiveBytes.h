#pragma once

#include "tcc/Plan/Signature.h"

namespace tcc {

/// For each step of each entry point in turn, the bytes of the temporaries and saved values that
/// are between their first use and their last. Sizes take their typical values.
std::vector<int64_t> liveBytesOfSteps(const plan::Signature &signature);

} // namespace tcc
