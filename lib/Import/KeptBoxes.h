// torchvision tells export that nms keeps at least two boxes, so a file has that as a range and as
// an assertion. The model has no such rule: one box is common, and none is possible.
#pragma once

#include "tcc/Support/Json.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringSet.h"

namespace tcc::importer {

/// The symbols that count the results of nms, in `graph` and in those within it.
llvm::StringSet<> countsOfKeptBoxes(const Json &graph);

void eraseAssertionsOfTwoBoxes(mlir::ModuleOp module, const Json &graph);

} // namespace tcc::importer
