#pragma once

#include "tcc/Ops/OpContext.h"

namespace tcc::ops {

void requireProbability(double p);

/// In [0, 1). Never 1: a 16-bit number is drawn on a grid that its type holds exactly.
Tensor unitUniform(OpContext &ctx, ShapeRef sizes, DType dtype);
Tensor unitNormal(OpContext &ctx, ShapeRef sizes, DType dtype);
/// In [low, high), as i64 unless `dtype` says otherwise.
Tensor randomIntegers(OpContext &ctx, const Expr &low, const Expr &high, const Shape &sizes,
                      std::optional<DType> dtype);

/// Zeroes each element with this probability, and scales the others to keep the mean.
Tensor dropout(OpContext &ctx, Tensor x, double probability);

} // namespace tcc::ops
