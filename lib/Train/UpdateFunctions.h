// A model has hundreds of parameters but few kinds of update. So each kind is one private function,
// which is built and fused once, and the scalar arithmetic of them all is done once in each call.
#pragma once

#include "prim/Port.h"
#include "prim/Tensor.h"

#include "llvm/ADT/MapVector.h"

#include <map>

namespace tcc::train {

class UpdateFunctions {
public:
  using Tensors = llvm::SmallVector<prim::Tensor>;
  /// What a call only reads. Either may be null.
  struct Inputs {
    prim::Tensor gradient, random;
  };
  /// Builds the new value of each of `state`. It may use any scalar of the entry point.
  using Body = llvm::function_ref<Tensors(const Inputs &, llvm::ArrayRef<prim::Tensor> state)>;

  /// The scalar arithmetic goes where `scalars` inserts, and the calls at the end of `entry`.
  UpdateFunctions(mlir::func::FuncOp entry, prim::Builder &scalars)
      : entry(entry), symbols(entry->getParentOp()), scalars(scalars) {}

  /// Calls the function of this `kind` for these types, which `body` builds if it is the first
  /// such call.
  mlir::ValueRange call(llvm::StringRef kind, mlir::Location location, const Inputs &inputs,
                        mlir::ValueRange state, Body body);

  /// Gives each function and call a last operand: one vector of all the scalars that they use.
  void finish();

private:
  mlir::func::FuncOp build(llvm::StringRef kind, const Inputs &inputs, mlir::ValueRange state,
                           Body body);
  void hoistScalars(mlir::Block &body);
  mlir::Value hoisted(mlir::Operation *op);
  bool isOfEntry(mlir::Value value) { return value.getParentBlock() == &entry.front(); }

  mlir::func::FuncOp entry;
  mlir::SymbolTable symbols;
  prim::Builder &scalars;
  llvm::MapVector<std::pair<mlir::StringAttr, mlir::Type>, mlir::func::FuncOp> functions;
  llvm::SmallVector<prim::CallOp> calls;
  /// The ops that were hoisted, by their name, type, attributes and operands.
  std::map<std::vector<const void *>, mlir::Value> known;
  /// Each scalar of the entry point that a function reads, with those uses.
  llvm::MapVector<mlir::Value, llvm::SmallVector<mlir::OpOperand *>> captured;
};

} // namespace tcc::train
