#pragma once

#include "State.h"

#include <filesystem>

namespace tcc::runtime {

/// Writes the two files that PEFT loads an adapter from. If the adapter is sharded, every rank must
/// call it, and rank 0 writes. It looks at `folder` only once it knows that it has an adapter.
void saveAdapter(State &state, const std::filesystem::path &folder);

} // namespace tcc::runtime
