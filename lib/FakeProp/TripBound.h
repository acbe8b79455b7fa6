#pragma once

#include "prim/Tensor.h"

namespace tcc::fakeprop {

/// How often a loop runs at most, if its test needs a counter that rises in each trip to be below a
/// constant or a size. A counter whose start is unknown is taken to start at 0.
///
/// `holds` is the test's result and `next` is what the body yields. Both blocks take `operands`.
std::optional<Expr> tripBound(mlir::Value holds, mlir::ValueRange next, mlir::ValueRange operands);

} // namespace tcc::fakeprop
