// Timings choose, but never while compiling. A pass names a choice and its candidates here. `tcc
// tune` learns of them that way, and the file that it writes answers the same question in later
// builds.
#pragma once

#include "prim/Attributes.h"

namespace tcc::prim {

/// Whether there is a tuning, so that listing candidates is worth the work.
bool isTuned(mlir::Operation *op);
bool tuningAllowsAtomics(mlir::Operation *op);

/// The number of the candidate to use for `key` in the program of `op`: the tuning's, or else 0.
/// `steps` are those of #prim.tunable. Throws tcc::Error if the tuning names no candidate.
size_t chooseByTuning(mlir::Operation *op, llvm::StringRef key,
                      llvm::ArrayRef<std::string> candidates, llvm::ArrayRef<int64_t> steps = {});

/// The same for a feature that is on or off.
bool switchByTuning(mlir::Operation *op, llvm::StringRef key, bool byDefault);

} // namespace tcc::prim
