// Builds functions that have a derivative of their own; see prim.custom_vjp.
//
// The callbacks may use any tensor. A gradient goes only to the inputs, and only as the callback
// for backward says. For a second derivative that callback is differentiated, through the tensors
// that it uses, so it must detach nothing that varies with the inputs.
#pragma once

#include "prim/Tensor.h"

namespace tcc::prim {

using Tensors = llvm::SmallVector<Tensor, 4>;

/// The results of `forward`. Given those and their gradients, `backward` returns the gradient of
/// each input.
Tensors customVjp(llvm::ArrayRef<Tensor> inputs, llvm::function_ref<Tensors()> forward,
                  llvm::function_ref<Tensors(const Tensors &, const Tensors &)> backward);

/// An elementwise function of `x`. Its `derivative` is given the function's result.
Tensor withDerivative(Tensor x, llvm::function_ref<Tensor()> value,
                      llvm::function_ref<Tensor(Tensor)> derivative);

/// `x`, which also depends on `sources`. Differentiating it is an error with this message.
Tensor withoutDerivative(Tensor x, llvm::StringRef message, llvm::ArrayRef<Tensor> sources = {});

/// The operand that an argument of a prim.custom_vjp's region stands for. Null for any other value.
mlir::Value operandFor(mlir::Value argument);

/// What the forward region yields for `result` of a prim.custom_vjp: the operand, if that is only
/// passed through, and else a value of the region. Null for any other value.
mlir::Value forwardValueOf(mlir::Value result);

/// Replaces each prim.custom_vjp within `root` with its forward region.
void inlineCustomVjps(mlir::Operation *root);

} // namespace tcc::prim
