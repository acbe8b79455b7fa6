#pragma once

#include "tcc/Ops/Argument.h"

namespace tcc::ops {

/// The gradient of `x`, where `gradient` is that of `f(x)`. It defines a backward op by its forward
/// op. `f` gets `x` in its compute type. What `f` builds stays behind as dead code.
Tensor pullBack(llvm::function_ref<Tensor(Tensor)> f, Tensor x, Tensor gradient);

/// The same for a linear `f`, which needs only the sizes of its argument.
inline Tensor pullBack(llvm::function_ref<Tensor(Tensor)> f, ShapeRef sizes, Tensor gradient) {
  return pullBack(f, gradient.builder().constant(0, gradient.dtype(), sizes), gradient);
}

} // namespace tcc::ops
