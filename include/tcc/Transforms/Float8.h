// The passes that put linear layers in float8, and that take float8 products out again.
#pragma once

#include "tcc/Transforms/Float8Options.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace tcc {

/// Replaces linear layers with prim.float8_linear. `wantsGradients` says that it will be
/// differentiated.
std::unique_ptr<mlir::Pass> createConvertToFloat8Pass(const Float8Options &options,
                                                      bool wantsGradients);

/// Multiplies in bf16, which holds every float8 exactly, where the library cannot in float8. If
/// `lackingArch` names an architecture, that is everywhere, and it warns.
std::unique_ptr<mlir::Pass> createEmulateFloat8Pass(const std::string &lackingArch);

/// What was decided for one linear layer, for the report.
struct Float8Decision {
  std::string layer;
  bool isConverted = false;
  std::string reason;
};
llvm::SmallVector<Float8Decision> float8DecisionsOf(mlir::ModuleOp program);

} // namespace tcc
