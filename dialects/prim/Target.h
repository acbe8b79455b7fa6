// How a pass finds the description of the hardware, which Target.td defines.
#pragma once

#include "prim/Attributes.h"

#include "mlir/IR/DialectInterface.h"

namespace tcc {
class Target;
} // namespace tcc

namespace tcc::prim {

/// That of the module that `op` is, or is in.
TargetAttr targetOf(mlir::Operation *op);

/// The targets that a program is built with. The driver attaches this to the dialect, so that the
/// passes depend on none of them.
struct KnownTargets : mlir::DialectInterface::Base<KnownTargets> {
  KnownTargets(mlir::Dialect *dialect, std::vector<const Target *> all, TargetAttr byDefault)
      : Base(dialect), all(std::move(all)), byDefault(byDefault) {}

  static const KnownTargets &of(mlir::MLIRContext *context);

  std::vector<const Target *> all;
  /// For a module with no description.
  TargetAttr byDefault;
};

} // namespace tcc::prim
