// What a file from plain torch.export shows of the gradients that it has lost.
#pragma once

#include "Graph.h"
#include "prim/Port.h"
#include "tcc/Formats/Pt2Archive.h"

namespace tcc::importer {

/// Calls whose gradient in the file may not be the one in eager PyTorch.
struct Doubt {
  enum class Kind : uint8_t {
    Function,
    /// A frame called `forward` that no module accounts for.
    ProbableFunction,
    /// An autograd.Function that returns its input, as PyTorch's own for backward hooks does.
    IdentityFunction,
    /// Export also turns gradients off in this autograd.Function.
    FunctionWithoutGradients,
    ReentrantCheckpoint,
    DecomposedRegion,
    WriteThroughDetached,
    RegionInAutocast,
    CopiedParameter,
    /// The work of torch.autograd.grad, which export records without its grad mode.
    Derivative,
  };

  Kind kind;
  /// The user's line, if the file has it.
  mlir::Location line;
  llvm::SmallVector<aten::CallOp> calls;
};

using IsView = llvm::function_ref<bool(aten::CallOp)>;

/// run_decompositions() turns each `detach` into an `alias`. This turns them back.
void restoreDetaches(mlir::Block &body, const Origins &origins);
/// F.embedding with `max_norm` writes to its table through a detach, which run_decompositions()
/// leaves on the gradient's path. This takes it off again.
void restoreRenormalizing(mlir::Block &body);

/// Those from autograd.Functions, whose forward export inlines and whose backward it drops.
std::vector<Doubt> doubtsOfFunctions(mlir::Block &body, const Origins &origins);

/// Those from no_grad regions and detached tensors. Detaches must have been restored.
std::vector<Doubt> doubtsOfGradModes(mlir::Block &body, const Origins &origins, IsView isView);

/// Those from derivatives that forward takes.
std::vector<Doubt> doubtsOfDerivatives(mlir::Block &body, const Origins &origins);

/// The constants that are copies of trained parameters, which export makes of one that the model
/// reaches through a list or a global.
llvm::SmallVector<mlir::Value>
copiesOfParameters(mlir::Block &body, llvm::ArrayRef<prim::Port> ports, Pt2Archive &archive);

/// The line of `op`, or else of the nearest op after it, or else before it.
mlir::Location nearestLine(mlir::Operation *op);

/// Whether the innermost grad mode around `op` is off.
bool hasGradientsOff(mlir::Operation *op);

} // namespace tcc::importer
