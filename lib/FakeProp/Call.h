#pragma once

#include "Autocast.h"
#include "Memory.h"
#include "RareAliases.h"
#include "tcc/Ops/OpTable.h"

namespace tcc::fakeprop {

/// What a value of the aten program stands for.
using Binding = std::variant<TensorObject *, ops::Number>;

/// What one call leaves for the next.
struct ProgramState {
  explicit ProgramState(mlir::Block &block, mlir::Location location)
      : builder(location, &block, block.end()), memory(block) {}

  TensorObject &objectOf(mlir::Value value) const;
  /// See OpContext::nextDraw.
  std::pair<Tensor, int64_t> nextDraw();
  /// The contents of a tensor that the program uses.
  Tensor read(mlir::Value value);

  prim::Builder builder;
  Memory memory;
  RareAliases rareAliases;
  llvm::DenseMap<mlir::Value, Binding> bindings;
  /// What each argument's Python object has become through ops such as `t_`, and where.
  struct ArgumentShape {
    const TensorObject *object;
    mlir::Location changedAt;
  };
  llvm::SmallVector<ArgumentShape> argumentShapes;
  bool gradEnabled = true;
  AutocastState autocast;
  /// The last argument of the block, once a random number has been drawn.
  Tensor randomState;
  int64_t draws = 0;
};

/// Runs the op's definition, checks its results against the recorded ones, and binds them. Throws
/// tcc::Error with the op and its arguments in the message.
void runCall(ProgramState &state, aten::CallOp call, ops::OpTable::Match match);

} // namespace tcc::fakeprop
