// The instruction sets that CPU code is generated for. The emitters know only these few figures of
// one, so another architecture, such as Arm's NEON, is another row with a triple of its own.
#pragma once

#include "tcc/Runtime/Abi.h"

#include "llvm/ADT/StringRef.h"

#include <array>

namespace tcc::cpu {

struct Isa {
  abi::CpuLevel level;
  /// Ends the symbols of its kernels.
  llvm::StringLiteral name;
  /// As LLVM calls it.
  llvm::StringLiteral processor;
  int64_t vectorBytes;
  /// A register tile has at most this many rows, of two vectors each.
  int64_t tileRows;
  /// It has fused multiply-adds, converts f16, and masks loads and stores of 32 or 64 bits.
  bool isModern;
};

inline constexpr std::array<Isa, 3> isas = {{
    {abi::CpuLevel::Baseline, "sse2", "x86-64", 16, 4, false},
    {abi::CpuLevel::Avx2, "avx2", "x86-64-v3", 32, 6, true},
    {abi::CpuLevel::Avx512, "avx512", "x86-64-v4", 64, 8, true},
}};

} // namespace tcc::cpu
