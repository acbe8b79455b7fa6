#pragma once

#include "tcc/Driver/Compile.h"

#include "mlir/IR/BuiltinOps.h"

namespace tcc {

/// State loads by name, so files that use one name must mean one tensor. Throws tcc::Error if two
/// constants differ, and warns if the weights do. `program` has an entry for each file, in order.
void compareStoredValues(mlir::ModuleOp program, llvm::ArrayRef<ModelFile> files);

} // namespace tcc
