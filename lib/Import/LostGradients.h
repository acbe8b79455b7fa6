#pragma once

#include "Graph.h"
#include "prim/Port.h"
#include "tcc/Formats/Pt2Archive.h"
#include "tcc/Import/Import.h"

namespace tcc::importer {

struct ImportedFunction {
  mlir::Block &body;
  llvm::ArrayRef<prim::Port> arguments, results;
  const Origins &origins;
  /// PyTorch has derived its gradients.
  bool isJoint;
};

/// Whether this is a parameter that takes a gradient, even after --freeze.
bool isTrained(const prim::Port &port, const ImportOptions &options);

/// Reports each line at which export has lost a gradient that is asked for, unless the user
/// trusts that line.
mlir::LogicalResult refuseLostGradients(const ImportedFunction &function, Pt2Archive &archive,
                                        const ImportOptions &options);

} // namespace tcc::importer
