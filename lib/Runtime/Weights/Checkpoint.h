/// Checkpoints: safetensors files with all the state that a run needs to resume. docs/c-api.md
/// gives the format.
#pragma once

#include "State.h"
#include "tcc/Formats/Safetensors.h"

namespace tcc::runtime {

/// If the optimizer is sharded, every rank must call it, and rank 0 writes.
void saveCheckpoint(const State &state, const std::filesystem::path &path);

/// Everything is checked before anything is written.
void loadCheckpoint(State &state, const std::filesystem::path &path);

/// Whether `file` is a checkpoint and its tensor `key` lies outside the model's state_dict().
bool isOnlyForResuming(const SafetensorsFile &file, std::string_view key);

} // namespace tcc::runtime
