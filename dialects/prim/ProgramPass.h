#pragma once

#include "prim/Attributes.h"
#include "prim/Locations.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

namespace tcc {

/// The base of the passes in each Passes.td. It reports a tcc::Error as a diagnostic, since MLIR is
/// built without exceptions.
class ProgramPass : public mlir::OperationPass<mlir::ModuleOp> {
protected:
  using OperationPass::OperationPass;

  virtual void run(mlir::ModuleOp program) = 0;

private:
  void runOnOperation() final {
    try {
      run(getOperation());
    } catch (const ErrorAt &error) {
      auto lines = sourceLines(error.location);
      mlir::emitError(lines.empty() ? error.location : lines.front(), error.what());
      signalPassFailure();
    } catch (const Error &error) {
      mlir::emitError(getOperation().getLoc(), error.what());
      signalPassFailure();
    }
  }
};

} // namespace tcc
