// Which linear layers were put in float8.
#pragma once

#include "tcc/Transforms/Float8Options.h"

#include "mlir/IR/BuiltinOps.h"

namespace tcc {

/// What was decided for one linear layer, for the report.
struct Float8Decision {
  std::string layer;
  bool isConverted = false;
  std::string reason;
};
llvm::SmallVector<Float8Decision> float8DecisionsOf(mlir::ModuleOp program);

} // namespace tcc
