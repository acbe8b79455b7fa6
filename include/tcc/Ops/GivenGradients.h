#pragma once

#include "mlir/IR/Operation.h"

namespace tcc::ops {

/// Erases the backward passes that tcc.export traced into `function`, which their prim.custom_vjp
/// ops have copied. Throws if a result depends on them.
void eraseTracedBackwards(mlir::Operation *function);

} // namespace tcc::ops
