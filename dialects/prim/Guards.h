// Rules over the sizes that a call must meet. They are an attribute of a forward or step entry,
// which each stage keeps, and end in the object's table of guards.
#pragma once

#include "prim/Prim.h"

namespace tcc::prim {

struct Guard {
  /// A truth; see tcc/Symbolic/Relations.h.
  Expr holds;
  /// In the user's terms, such as "x.size(0) <= y.size(1)".
  llvm::StringRef rule;
};

/// `owner` is the entry's function.
llvm::SmallVector<Guard> guardsOf(mlir::Operation *owner);
/// Does nothing if the rule is proved, or is there already.
void addGuard(mlir::Operation *owner, const Guard &guard);

/// `size` in terms of the inputs of `function`, such as "2*x.size(0) + 1". Nothing if they do not
/// determine it.
std::optional<std::string> spellSize(mlir::func::FuncOp function, const Expr &size);

} // namespace tcc::prim
