#pragma once

#include "tcc/Driver/Compile.h"
#include "tcc/Target/Target.h"

namespace tcc {

/// Gives `program` the description that --arch asks for. Without that flag it keeps its own, or
/// gets the default. Warns if its own was another, and throws tcc::Error if it is unsound.
const Target &chooseTarget(mlir::ModuleOp program, const CompileOptions &options, bool forCpu);

} // namespace tcc
