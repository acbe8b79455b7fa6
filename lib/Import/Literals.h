#pragma once

#include "prim/Port.h"
#include "tcc/Formats/Pt2Archive.h"

namespace tcc::importer {

/// Export stores a number that `forward` spells as `torch.tensor(0.0)` among the file's constants.
/// This puts it back in the graph, if the file has its value. The argument stays.
void inlineLiterals(mlir::Block &body, llvm::ArrayRef<prim::Port> ports, Pt2Archive &archive);

} // namespace tcc::importer
