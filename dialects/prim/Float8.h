// Matmuls in float8, and the recipes that scale a linear layer's factors for them.
#pragma once

#include "prim/Tensor.h"

namespace tcc::prim {

/// How many calls the delayed recipe remembers.
inline constexpr int64_t historyLength = 16;
/// The names of the histories among a model's state start with this.
inline constexpr llvm::StringLiteral historyPrefix = "fp8.";

/// A float8 matrix [rows, K], and the f32 scalar or column [rows, 1] that it is to be multiplied
/// by.
struct ScaledFactor {
  Tensor elements, scale;
};

/// `a` times the transpose of `b`, of any sizes. `dtype` is f16, bf16 or f32.
Tensor scaledMatmul(ScaledFactor a, ScaledFactor b, DType dtype, bool fast);

/// `history` with the largest magnitude in `matrix` in front, unless that is not finite.
Tensor recordMagnitude(Tensor history, Tensor matrix);

} // namespace tcc::prim
