#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tcc {

/// Each export numbers its size symbols from the start, but an object has one list of them. Where
/// two entries use one name, this puts the name of each before all of its symbols: "decode_s0".
/// It comes before fusion, whose kernels entries may share.
void separateSizes(mlir::ModuleOp program);

} // namespace tcc
