/// What the ranks of a data-parallel model do to its state together.
#pragma once

#include "State.h"

namespace tcc::runtime {

/// Checks that all ranks have one program, and gives them the state of rank 0. Shards stay.
void broadcastState(const State &state, const abi::Program &program);

/// All of a sharded tensor. Every rank calls it, and gets the bytes if it wants them.
std::string gatherShards(const State &state, const State::Tensor &tensor, bool isWanted = true);

} // namespace tcc::runtime
