#pragma once

#include "kernel/Kernel.h"
#include "prim/Entry.h"

namespace tcc::train {

using prim::kindOf; // That of a DType would hide it.

/// One element of each tensor of an update, in the compute type. Those that it lacks are null.
struct Element {
  mlir::Value gradient, accumulator, parameter, master, firstMoment, secondMoment, velocity;
};

/// Gives a Coefficient in the compute type.
using CoefficientReader = llvm::function_ref<mlir::Value(int64_t which)>;

/// The element after a call. Without a gradient, the accumulator is only cleared; without a
/// parameter, the gradient is only accumulated; with moments the rule is torch.optim.AdamW's, and
/// else SGD's. `stored` is the parameter's type in memory.
Element applyUpdate(mlir::ImplicitLocOpBuilder &b, const Element &before, CoefficientReader read,
                    mlir::Type stored, bool decays);

/// Converts between float types.
mlir::Value convertFloat(mlir::ImplicitLocOpBuilder &b, mlir::Value value, mlir::Type type);

} // namespace tcc::train
