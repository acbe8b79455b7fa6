#pragma once

#include "prim/Port.h"
#include "tcc/Formats/Pt2Archive.h"

#include "mlir/IR/Block.h"

namespace tcc::importer {

/// Replaces each argument that is a tensor subclass with the plain tensors that the graph takes out
/// of it. Throws if an operator takes the subclass itself, since only Python knows what that does.
void unwrapSubclasses(mlir::Block &body, llvm::SmallVectorImpl<prim::Port> &ports,
                      const Pt2Archive &archive, bool wantsGradients);

} // namespace tcc::importer
