#pragma once

#include "../Session.h"
#include "tcc/Import/Import.h"

namespace tcc {

/// One module with an entry for each of `files`. In train mode only the first takes gradients.
/// Throws tcc::Error, or gives up the session.
mlir::OwningOpRef<mlir::ModuleOp> importFiles(Session &session, llvm::ArrayRef<ModelFile> files,
                                              const ImportOptions &options);

} // namespace tcc
