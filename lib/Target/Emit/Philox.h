// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
#pragma once

#include "mlir/IR/Builders.h"

#include <array>

namespace tcc::emit {

using PhiloxWords = std::array<mlir::Value, 4>;

/// Four i32 from an i64 key and the two i64 halves of the counter. The low half may be a vector.
PhiloxWords philox(mlir::ImplicitLocOpBuilder &b, mlir::Value key, mlir::Value counterLow,
                   mlir::Value counterHigh);

/// An f32 in [0, 1) from the word's top 24 bits.
mlir::Value toUniform(mlir::ImplicitLocOpBuilder &b, mlir::Value word);

} // namespace tcc::emit
