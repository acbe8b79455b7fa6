#pragma once

#include "tcc/Import/Import.h"

namespace tcc::importer {

/// Replaces each `_foreach_` op with one call for each element of its lists. Fusion and packing
/// then share launches among those. An op whose elements tcc cannot compute stays.
void expandForeach(mlir::ModuleOp module, const ImportOptions &options);

} // namespace tcc::importer
