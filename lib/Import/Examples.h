#pragma once

#include "prim/Port.h"
#include "tcc/Formats/Pt2Archive.h"

namespace tcc::importer {

/// Given one tensor for two of its arguments, export makes the graph read only one of them. Throws
/// tcc::Error if the file's example inputs show that, or if it has none and the graph looks so.
void requireSeparateExamples(mlir::Block &body, llvm::ArrayRef<prim::Port> ports,
                             Pt2Archive &archive);

} // namespace tcc::importer
