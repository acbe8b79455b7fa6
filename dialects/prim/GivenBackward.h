// A backward that the file spells out, as tcc.export does for a torch.autograd.Function.
//
// Its ops stand in the forward function, and read stand-ins for the gradients that will arrive.
// Differentiation copies them with the real ones. The stand-ins and the rule are prim.custom ops,
// which no pass looks into or merges, and none is left after decomposition.
#pragma once

#include "prim/Gradients.h"

namespace tcc::prim {

/// Stands for the gradient of `output`, a result of a function of `inputs`.
Tensor incomingGradient(Tensor output, llvm::ArrayRef<Tensor> inputs);

/// `outputs`, whose gradients take the place of `incoming`, and give `inputs` their `gradients`.
llvm::SmallVector<Tensor, 4> withBackward(llvm::ArrayRef<Tensor> outputs,
                                          llvm::ArrayRef<Tensor> incoming,
                                          llvm::ArrayRef<Tensor> inputs,
                                          llvm::ArrayRef<Tensor> gradients);

/// Returns false, and does nothing, if `op` is the user's own.
bool applyGivenBackward(CustomOp op, Gradients &grads);

} // namespace tcc::prim
