// Passes from primitives to primitives.
#pragma once

#include "mlir/Pass/Pass.h"

namespace tcc {

/// Marks a program whose composites and `detach` ops are gone, so that it cannot be differentiated.
inline constexpr llvm::StringLiteral decomposedAttribute = "prim.decomposed";

/// Replaces chains of small ops that spell a composite, or a product's bias, with that.
std::unique_ptr<mlir::Pass> createRaisePass();
/// Lets a product apply the tanh-GELU that alone reads it.
std::unique_ptr<mlir::Pass> createFuseGeluPass();
/// Moves sums into matrix products, and aligns large ones that have an awkward size. With
/// `exactRounding` it only marks them as chosen, so that a later run leaves them too.
std::unique_ptr<mlir::Pass> createChooseProductsPass(bool exactRounding = false);
/// Writes indices and masks that depend on no input from their coordinates. It changes no value.
std::unique_ptr<mlir::Pass> createFoldCoordinatesPass();
/// Replaces a product, a softmax and a product in f16 or bf16 with attention. Without gradients,
/// the first may be an f32 product of 16-bit numbers.
std::unique_ptr<mlir::Pass> createRaiseAttentionPass(bool withGradients = true);
/// Finds attention's grouped heads, diagonal and tiles, and shrinks its mask and bias.
std::unique_ptr<mlir::Pass> createSimplifyAttentionPass();
/// Replaces each composite with smaller primitives.
std::unique_ptr<mlir::Pass> createDecomposePass();
/// Replaces each size that depends on data with its upper bound, and masks the padding.
std::unique_ptr<mlir::Pass> createPadSizesPass();
/// Merges equal ops and drops needless ones. It changes no value.
std::unique_ptr<mlir::Pass> createSimplifyPass();
/// Lets random ops that differ only in their draw share a kernel. It changes no value.
std::unique_ptr<mlir::Pass> createSeparateDrawsPass();
/// Splits large reductions and scans in two, and fixes the order of each one's arithmetic.
std::unique_ptr<mlir::Pass> createOrderReductionsPass();
/// Chooses the layouts of attention's results. It changes no value.
std::unique_ptr<mlir::Pass> createArrangeAttentionPass();
/// Leaves the channels last in what lies between 16-bit convolutions.
std::unique_ptr<mlir::Pass> createKeepChannelsLastPass();
/// Copies the operands that the library, or attention, cannot read where they are.
std::unique_ptr<mlir::Pass> createAssignLayoutsPass();

} // namespace tcc
