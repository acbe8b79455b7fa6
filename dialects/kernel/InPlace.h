// When a kernel may write an output over one of its inputs.
//
// No thread may load an element that another stores, or that it has stored itself. In a loop each
// element belongs to one thread. So a loop may load the input where it stores the output, if it
// does that first. The threads of any other kernel share elements, or load them more than once.
#pragma once

#include "kernel/Kernel.h"

namespace tcc::kernel {

/// Ties `output` to `input` if that is safe, and returns whether it is.
bool tryTie(FuncOp kernel, unsigned input, unsigned output, bool isPartial);

llvm::LogicalResult verifyTies(FuncOp kernel);

} // namespace tcc::kernel
