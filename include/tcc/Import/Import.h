#pragma once

#include "prim/Entry.h"
#include "tcc/Import/SizeLimit.h"
#include "tcc/Import/SourceLine.h"
#include "tcc/Support/Error.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace tcc {

using NamePair = std::pair<std::string, std::string>;

struct ImportOptions {
  std::string entryName = prim::defaultEntryName.str();
  /// Pairs of parameters or buffers that are one tensor, which a file without weights cannot say.
  std::vector<NamePair> ties;
  /// Refuses the gradients that export has changed, except at `trustedLines`.
  bool wantsGradients = false;
  std::vector<SourceLine> trustedLines;
  /// The program becomes text, which a later run may differentiate. See `lostGradientAttribute`.
  bool becomesText = false;
  /// Only parameters take gradients, and an optimizer changes them.
  bool trains = false;
  /// The flags name an optimizer, so that of the file is left out.
  bool replacesOptimizer = false;
  /// The file's optimizer sees f16 and bf16 parameters as f32.
  bool updatesInF32 = false;
  /// The outputs that take a gradient; by default, all.
  std::optional<std::vector<int64_t>> gradOutputs;
  std::function<bool(llvm::StringRef parameter)> isFrozen;
  /// Custom ops, such as "my::op", that write to no argument; and those with a backward in C.
  std::vector<std::string> customPure, customBackward;
  std::vector<SizeLimit> minSizes, maxSizes;
  /// Whether tcc itself defines an op from outside PyTorch, which is then no custom op.
  std::function<bool(llvm::StringRef name)> isDefined;
  /// Whether an op's result may share the memory of its first operand.
  std::function<bool(llvm::StringRef name)> isView;
  /// Hears of a flag that names something which the file lacks. If it returns, the flag is skipped.
  std::function<void(const std::string &flag, const std::string &message)> onUnmatchedFlag =
      [](const std::string &, const std::string &message) { fail(message); };
};

/// Reads a .pt2 file, but none of its weights, into a module with one entry point in the aten
/// dialect. On failure it reports through the context's diagnostics, and returns null or a
/// module with the calls that Refused.h describes.
mlir::OwningOpRef<mlir::ModuleOp> importProgram(mlir::MLIRContext &context,
                                                const std::filesystem::path &path,
                                                const ImportOptions &options = {});

} // namespace tcc
