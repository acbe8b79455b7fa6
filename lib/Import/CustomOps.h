#pragma once

#include "tcc/Import/Import.h"
#include "tcc/Support/Json.h"

namespace tcc::importer {

/// Marks the calls of custom ops, which become calls to C functions that write only their results.
/// A file has no schemas, so where it does not rule out that an op writes to an argument, this
/// refuses it. Throws tcc::Error or ErrorAt.
void markCustomOps(mlir::ModuleOp module, const Json &program, const ImportOptions &options,
                   bool areKnownToBePure);

} // namespace tcc::importer
