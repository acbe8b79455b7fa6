#pragma once

#include "Tables.h"

namespace tcc {

/// Makes the abi::Buffer of a value, which may be null.
using BufferRow = llvm::function_ref<llvm::Constant *(mlir::Value)>;

/// An abi::CustomCall.
llvm::Constant *describeCustomCall(plan::CustomOp call, Tables &tables, BufferRow buffer);

} // namespace tcc
