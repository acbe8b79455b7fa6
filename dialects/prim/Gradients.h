#pragma once

#include "prim/Tensor.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

namespace tcc::prim {

/// The gradients known so far in a reverse sweep. One that is absent is zero.
class Gradients {
public:
  /// `active` holds the values through which a wanted gradient flows.
  Gradients(Builder &builder, llvm::DenseSet<mlir::Value> active)
      : owner(builder), active(std::move(active)) {}

  Builder &builder() const { return owner; }
  /// A value of the forward pass, for use in a rule.
  Tensor use(mlir::Value value) { return owner.use(value); }
  /// Null if nothing has been added.
  Tensor of(mlir::Value value) { return owner.use(sums.lookup(value)); }
  Tensor orZeros(mlir::Value value) { return of(value) ? of(value) : fullLike(use(value), 0); }

  bool wants(mlir::Value value) const { return active.contains(value); }

  void add(mlir::Value value, Tensor gradient) {
    if (!wants(value))
      return;
    Tensor before = of(value);
    sums[value] = (before ? before + gradient : gradient).value();
  }

  /// Says what an argument holds once backward has run.
  void update(mlir::Value state, Tensor next) { updated.emplace_back(state, next.value()); }
  llvm::ArrayRef<std::pair<mlir::Value, mlir::Value>> updates() const { return updated; }

private:
  llvm::SmallVector<std::pair<mlir::Value, mlir::Value>, 0> updated;
  Builder &owner;
  llvm::DenseSet<mlir::Value> active;
  llvm::DenseMap<mlir::Value, mlir::Value> sums;
};

} // namespace tcc::prim
