// A call that meets an index out of range, or fails an assertion, changes no state.
#pragma once

#include "prim/Port.h"
#include "prim/Tensor.h"

namespace tcc {

/// A bool scalar: whether every one of the checks passes.
prim::Tensor allPass(prim::Builder &b, llvm::ArrayRef<prim::CheckIndexOp> checks);

/// Whether this result is state that a bad call must leave as it was. Random numbers move on, so
/// that a draw which caused the fault does not come again.
inline bool isGuarded(const prim::Port &result) {
  return result.role == prim::Role::Update && result.of != prim::Role::Random;
}

} // namespace tcc
