// What is known of a tensor of integers from how it was made.
#pragma once

#include "prim/Tensor.h"

namespace tcc::prim {

/// Every element is in [least, most].
struct Bounds {
  Expr least, most;
};

/// None if the elements come from the caller, or from arithmetic that this does not follow.
std::optional<Bounds> boundsOf(mlir::Value integers);

inline bool isKnownNonNegative(mlir::Value integers) {
  std::optional<Bounds> bounds = boundsOf(integers);
  return bounds && provablyLessOrEqual(0, bounds->least);
}

/// Whether it holds each number below its count once, as the order of a sorted vector does.
bool isPermutation(mlir::Value indices);

} // namespace tcc::prim
