// Steps that work in place, and those that give state and mutated inputs their new values.
#pragma once

#include "plan/Plan.h"

#include "llvm/ADT/MapVector.h"

namespace tcc::plan {

/// A result that may be written over one of its step's operands.
struct Tie {
  mlir::OpOperand *operand = nullptr;
  /// The step writes only a part of the result, so it must find the operand in that buffer.
  bool isPartial = false;

  explicit operator bool() const { return operand != nullptr; }
};

/// The tie of a step's result or, once it is planned, of its output. A kernel states it with
/// `overwrites`, and a library call with LibraryCall::overwrittenInput.
Tie tiedOperand(mlir::Operation *step, unsigned result, const mlir::SymbolTable &kernels);
/// An argument has none.
Tie tiedOperand(mlir::Value result, const mlir::SymbolTable &kernels);

class Updates {
public:
  Updates(mlir::func::FuncOp function, const mlir::SymbolTable &kernels);

  /// Each old value, with the step that will overwrite it if all other readers come first.
  const llvm::MapVector<mlir::Value, mlir::Operation *> &overwriters() const { return steps; }

  /// Whether all results of the step become state, and nothing but other such steps reads them.
  bool isFinal(mlir::Operation *step) const { return finalSteps.contains(step); }

private:
  llvm::MapVector<mlir::Value, mlir::Operation *> steps;
  llvm::DenseSet<mlir::Operation *> finalSteps;
};

} // namespace tcc::plan
