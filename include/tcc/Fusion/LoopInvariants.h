#pragma once

#include "mlir/IR/Value.h"

namespace tcc::fusion {

/// Whether `value` is an argument of a loop's outlined body that is the same in every trip.
bool isLoopInvariant(mlir::Value value);

} // namespace tcc::fusion
