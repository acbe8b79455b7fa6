#pragma once

#include "tcc/Target/Cuda/Arch.h"

#include "mlir/IR/Operation.h"

#include <set>

namespace tcc {

/// If only some of the architectures have an instruction that rounds to float8, the code asks this
/// function whether to use it. Each architecture's PTX gets its own answer.
inline constexpr llvm::StringLiteral hasFloat8Function = "tcc.has_float8";

/// Replaces the conversions between f32 and float8 in `module`, which upstream does not lower. They
/// give PyTorch's bits on every architecture.
void lowerFloat8(mlir::Operation *module, const std::set<Arch> &archs);

} // namespace tcc
