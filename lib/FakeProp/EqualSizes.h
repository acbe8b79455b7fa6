// Operands may have sizes that are equal only by a guard, such as a*b rows of logits and c*d
// labels. Definitions compare sizes by their form, so such sizes are given one form first.
#pragma once

#include "tcc/Ops/OpTable.h"

namespace tcc::fakeprop {

/// Runs the definition. If it refuses the arguments as they are, but takes them once sizes that
/// agree in the example are written alike, their equality becomes a guard.
ops::Results runWithEqualSizes(const ops::Definition &definition, ops::OpContext &ctx,
                               llvm::ArrayRef<ops::Argument> arguments);

} // namespace tcc::fakeprop
