// What the passes over primitives share.
#pragma once

#include "prim/Port.h"
#include "prim/Tensor.h"

namespace tcc {

struct Ports {
  llvm::SmallVector<prim::Port> arguments, results;
};
Ports portsOf(mlir::func::FuncOp function);

/// Each result that is the new value of an argument, with that argument.
llvm::SmallVector<std::pair<mlir::OpOperand *, mlir::Value>> updatesOf(mlir::func::FuncOp function);

/// The values of a joint function that only backward can compute: those that depend on an output's
/// gradient, or on an op that `isLate`.
llvm::DenseSet<mlir::Value> backwardValues(mlir::func::FuncOp function,
                                           llvm::function_ref<bool(mlir::Operation *)> isLate = {});

/// Throws unless `function` is one block of primitives over tensors.
void requirePrimitives(mlir::func::FuncOp function);

/// Whether `values`, a set or a map, has some result of `op`.
template <typename Set> bool anyResultIn(mlir::Operation *op, const Set &values) {
  return llvm::any_of(op->getResults(),
                      [&](mlir::Value result) { return values.contains(result); });
}

/// What takes the place of an op: a value for each of its results, or none if it stays.
struct Replacement {
  Replacement() = default;
  /// A null tensor is no replacement.
  Replacement(prim::Tensor only) : values(only ? 1 : 0, only.value()) {} // NOLINT
  explicit Replacement(mlir::ValueRange all) : values(all) {}

  llvm::SmallVector<mlir::Value, 2> values;
};

/// Builds a replacement before `op` and returns it.
using RewriteRule = llvm::function_ref<Replacement(prim::Builder &b, mlir::Operation *op)>;

/// Offers every op that has results to `rule`, in order and after those of its regions, the ops of
/// a replacement included, and then erases what is dead. Unlike MLIR's greedy driver it never
/// revisits an op, so it is linear.
void rewriteEachOp(mlir::ModuleOp program, RewriteRule rule);

/// The block of each function, after those of the regions within it. Calls requirePrimitives.
llvm::SmallVector<mlir::Block *> blocksOf(mlir::ModuleOp program);

/// For a second copy of an assertion or an awaited collective: it may go if nothing uses it.
void dropEffects(mlir::Operation *op);

/// Also erases those in the regions of the ops that stay.
void eraseDeadOps(mlir::Block &block);

/// Each element of a concatenation tests every part, so this joins many parts a few at a time.
prim::Tensor concatInStages(llvm::ArrayRef<prim::Tensor> parts, int64_t axis);
inline constexpr size_t mostPartsInOneStage = 16;

/// Whether `op` is a view or an exact conversion to a wider type, which no one would store.
bool isFree(mlir::Operation *op);
/// The value that `value` is made from by such ops.
mlir::Value baseOfFreeOps(mlir::Value value);

} // namespace tcc
