#pragma once

#include "Memory.h"

namespace tcc::fakeprop {

/// Whether autograd gives this operator's tensor arguments a gradient, of zeros, even where the
/// result does not depend on them. An optimizer then decays such a parameter, where it would leave
/// one without a gradient alone.
bool hasZeroGradients(llvm::StringRef target);

/// `result`, which the ops after `lastBefore` compute, joined to each argument that needs a
/// gradient and that those ops pass none to. `lastBefore` is null at the start of the block.
prim::Tensor withZeroGradients(prim::Tensor result, llvm::ArrayRef<prim::Tensor> arguments,
                               mlir::Operation *lastBefore, Memory &memory);

} // namespace tcc::fakeprop
