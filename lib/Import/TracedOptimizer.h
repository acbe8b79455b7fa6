// The optimizer that tcc.export has traced into a file. tools/python/tcc/optim/saving.py writes it.
#pragma once

#include "Sizes.h"
#include "prim/Port.h"
#include "tcc/Formats/Pt2Archive.h"

namespace tcc::importer {

class TracedOptimizer {
public:
  /// It is absent if the file has none, or the options do not want it.
  TracedOptimizer(Pt2Archive &archive, const ImportOptions &options, mlir::Location file);

  /// Takes the gradient away from the parameters that the optimizer does not have.
  void freezeOthers(llvm::MutableArrayRef<prim::Port> arguments) const;

  /// Adds the functions of tcc/Train/TracedUpdate.h, and the settings that describe them.
  void addTo(mlir::ModuleOp program, const Sizes &sizes) const;

private:
  std::optional<JsonDocument> document;
  /// The one among the file's traces that suits the options.
  std::optional<Json> trace;
};

} // namespace tcc::importer
