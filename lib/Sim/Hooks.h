#pragma once

#include "Numerics.h"
#include "Ptx/Syntax.h"

#include <bit>
#include <cstddef>

/// The contract between translated code (Translate/) and what runs it (Execute/). Translated code
/// only computes: each access to memory and each meeting with other threads calls a hook, which
/// checks it. A hook reports a fault by throwing through the translated frames.
namespace tcc::sim {

inline constexpr unsigned kWarpSize = 32;

/// Storage has this much to spare at its end, for the unused bytes of a load.
inline constexpr unsigned kWidestAccess = 16;

/// Fresh memory and undefined values hold this byte: NaN in every float type, and -1 as an index.
inline constexpr uint8_t kPoison = 0xff;

/// One 32-bit register of every lane in a warp.
using Fragment = std::array<uint32_t, kWarpSize>;
inline constexpr unsigned kFragmentCount = 256; ///< That a warp has for its MatrixSteps.
inline constexpr unsigned kTileRows = 8;
inline constexpr unsigned kTileRowBytes = 16;

/// What translated code knows of its thread.
struct ThreadState {
  ptx::Dim3 threadIndex{};
  ptx::Dim3 blockSize{};
  ptx::Dim3 blockIndex{};
  ptx::Dim3 gridSize{};
  uint32_t rank = 0; ///< The linear index in the block.
  uint32_t dynamicSharedBytes = 0;
  uint64_t instructions = 0;
  const std::byte *parameters = nullptr;
  uint32_t *fragments = nullptr; ///< The lane's word in its warp's first fragment.
};

using KernelEntry = void (*)(ThreadState *);

enum class Action : uint8_t {
  Load,
  LoadReadOnly,
  Store,
  Atomic,
  CopyAsync, ///< The destination of a cp.async. The site before it is the source.
  Trap,
  // From here on, actions wait for other threads.
  Barrier,
  BarrierCount,
  BarrierAnd,
  BarrierOr,
  WarpBarrier,
  ShuffleUp,
  ShuffleDown,
  ShuffleButterfly,
  ShuffleIndex,
  Ballot,
  MatchAny,
  ReduceAdd,
  ReduceMin,
  ReduceMax,
  ReduceAnd,
  ReduceOr,
  ReduceXor,
  Matrix,
};

/// An mma, ldmatrix or movmatrix. Its operands are indices of fragments.
struct MatrixStep {
  enum Kind : uint8_t { Multiply, Load, Transpose };
  static constexpr unsigned kOperands = 14;

  const ptx::Instruction *instruction;
  Kind kind;
  uint8_t tiles = 1; ///< How many a load reads; for a product, how many lie along k.
  bool transposes = false;
  Format factors = Format::F16;
  Format sums = Format::F32;
  uint32_t site = 0;           ///< Of a load's accesses.
  std::array<uint16_t, 4> a{}; ///< For a load, the lower and upper half of the address.
  std::array<uint16_t, 2> b{};
  std::array<uint16_t, 4> c{};
  std::array<uint16_t, 4> d{};
};

/// An instruction that calls a hook. Hooks get its index among the kernel's sites.
struct Site {
  const ptx::Instruction *instruction;
  Action action;
  ptx::Space space = ptx::Space::Generic;
  unsigned bytes = 0;
  uint32_t usedBytes = 0; ///< A bit for each. The others are not checked.
  bool isStrong = false;  ///< Atomic, volatile, relaxed, acquire or release.
  bool isInLoop = false;
  std::vector<MatrixStep> steps;

  /// Up to the last byte used.
  unsigned reach() const { return std::bit_width(usedBytes); }
  bool waits() const { return action >= Action::Barrier; }
  bool reads() const { return action != Action::Store && action != Action::CopyAsync; }
  bool writes() const { return !reads() || action == Action::Atomic; }
};

/// What turns an address in `space` into a generic one. Constants live in global memory.
constexpr uint64_t windowOf(ptx::Space space) {
  bool hasWindow =
      space == ptx::Space::Shared || space == ptx::Space::Local || space == ptx::Space::Param;
  return hasWindow ? (0xf0ULL + static_cast<uint64_t>(space)) << 48 : 0;
}
inline constexpr uint64_t kWindowBytes = 1ULL << 32;

namespace hooks {

/// Returns the host memory behind an access.
void *access(ThreadState *state, uint32_t site, uint64_t address);

/// Waits for the block. Returns the reduction of `predicate`, if the site asks for one.
uint32_t barrier(ThreadState *state, uint32_t site, uint32_t id, uint32_t predicate);

/// Waits for the lanes in `mask`. A shuffle takes `lane` and `clamp`, and sets bit 32 of its result
/// if the source was in range. Reductions compare `value` as a signed 64-bit number.
uint64_t warp(ThreadState *state, uint32_t site, uint32_t mask, uint64_t value, uint32_t lane,
              uint32_t clamp);

/// Waits for the whole warp, which then runs the site's steps.
void matrix(ThreadState *state, uint32_t site);

/// Starts a cp.async that reads `sourceBytes` and fills the rest with zeros.
void copyAsync(ThreadState *state, uint32_t site, uint64_t destination, uint64_t source,
               uint32_t sourceBytes);
void commitCopies(ThreadState *state);
void awaitCopies(ThreadState *state, uint32_t pendingGroups);

/// The two halves of a fence whose scope reaches other blocks.
void acquire(ThreadState *state);
void release(ThreadState *state);

void trap(ThreadState *state, uint32_t site);

} // namespace hooks
} // namespace tcc::sim
