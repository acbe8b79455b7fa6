#pragma once

#include "tcc/Import/SizeLimit.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace tcc {

struct ImportOptions {
  /// Pairs of parameters or buffers that are one tensor, which a file without weights cannot say.
  std::vector<std::pair<std::string, std::string>> ties;
  /// Warns of gradients that export has changed.
  bool wantsGradients = false;
  /// Custom ops, such as "my::op", that write to no argument; and those with a backward in C.
  std::vector<std::string> customPure, customBackward;
  std::vector<SizeLimit> sizeLimits;
  /// Whether tcc itself defines an op from outside PyTorch, which is then no custom op.
  std::function<bool(llvm::StringRef name)> isDefined;
};

/// Reads a .pt2 file, but none of its weights, into a module with `func.func @forward` in the aten
/// dialect. On failure it reports through the context's diagnostics and returns null.
mlir::OwningOpRef<mlir::ModuleOp> importProgram(mlir::MLIRContext &context,
                                                const std::filesystem::path &path,
                                                const ImportOptions &options = {});

} // namespace tcc
