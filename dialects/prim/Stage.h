#pragma once

#include "prim/Locations.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace tcc {

/// A pass over the whole program. `Derived` supplies the string constants `flag` and `summary`, and
/// `run(ModuleOp)`, which may throw tcc::Error. It must not be in an anonymous namespace.
template <typename Derived>
struct Stage : mlir::PassWrapper<Derived, mlir::OperationPass<mlir::ModuleOp>> {
  llvm::StringRef getArgument() const final { return Derived::flag; }
  llvm::StringRef getName() const final { return Derived::flag; }
  llvm::StringRef getDescription() const final { return Derived::summary; }

  void runOnOperation() final {
    try {
      static_cast<Derived *>(this)->run(this->getOperation());
    } catch (const ErrorAt &error) {
      auto lines = sourceLines(error.location);
      mlir::emitError(lines.empty() ? error.location : lines.front(), error.what());
      this->signalPassFailure();
    } catch (const Error &error) {
      mlir::emitError(this->getOperation().getLoc(), error.what());
      this->signalPassFailure();
    }
  }
};

} // namespace tcc
