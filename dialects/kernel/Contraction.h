// The builtins that multiply on a CPU.
#pragma once

#include "kernel/Kernel.h"
#include "prim/Attributes.h"

namespace tcc::kernel {

/// The variables of a kernel.contraction's maps. The first five are in the order of its sizes.
inline constexpr llvm::StringLiteral batchVariable = "xg", rowVariable = "xm",
                                     columnVariable = "xn", tapVariable = "xt", termVariable = "xk",
                                     startVariable = "xb", lengthVariable = "xl";

inline bool isContractionVariable(llvm::StringRef name) {
  return llvm::is_contained({batchVariable, rowVariable, columnVariable, tapVariable, termVariable,
                             startVariable, lengthVariable},
                            name);
}

struct ContractionSizes {
  explicit ContractionSizes(ShapeRef sizes)
      : batches(sizes[0]), rows(sizes[1]), columns(sizes[2]), taps(sizes[3]), terms(sizes[4]) {}

  Expr batches, rows, columns, taps, terms;
};

/// On a program: a convolution may round as Winograd's algorithm does.
inline constexpr Discardable<mlir::ModuleOp, mlir::UnitAttr> winogradAttribute{"kernel.winograd"};
/// On a program: weights that it never changes may have a packed copy.
inline constexpr Discardable<mlir::ModuleOp, mlir::UnitAttr> packsWeightsAttribute{
    "kernel.packs_weights"};
/// On a launch from one piece of state to one result: the model keeps that; see plan.cached.
inline constexpr Discardable<LaunchOp, mlir::UnitAttr> cachedAttribute{"kernel.cached"};

} // namespace tcc::kernel
