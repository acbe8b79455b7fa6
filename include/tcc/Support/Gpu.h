// Numbers that the choice of a reduction's order, the kernels and their emitters must agree on.
#pragma once

#include <cstdint>

namespace tcc {

inline constexpr int64_t warpSize = 32;
/// A block has this many threads, unless one team needs more.
inline constexpr int64_t usualBlockSize = 256;
/// The most elements of a row that one thread keeps.
inline constexpr int64_t mostInRegisters = 24;

} // namespace tcc
