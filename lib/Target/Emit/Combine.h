#pragma once

#include "FunctionWriter.h"

namespace tcc::emit {

mlir::Value combine(mlir::ImplicitLocOpBuilder &b, kernel::Combiner combiner, mlir::Value x,
                    mlir::Value y);
/// Combines neighbours, then neighbouring pairs, and so on. The count is a power of two.
mlir::Value combinePairwise(mlir::ImplicitLocOpBuilder &b, kernel::Combiner combiner,
                            Values values);
mlir::Value identityOf(mlir::ImplicitLocOpBuilder &b, kernel::Combiner combiner, mlir::Type type);

} // namespace tcc::emit
