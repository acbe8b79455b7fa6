#pragma once

#include "prim/Tensor.h"

#include "llvm/ADT/StringMap.h"

namespace tcc {

/// The symbols that the prim.define_size ops of a function or a loop give a value.
class DeviceSizes {
public:
  explicit DeviceSizes(mlir::Block &block);

  bool empty() const { return definitions.empty(); }
  bool occurIn(const Expr &size) const;
  bool occurIn(ShapeRef sizes) const;
  /// In its types or attributes.
  bool occurIn(mlir::Operation *op) const;

  /// An upper bound without these symbols. Throws tcc::Error if there is none.
  Expr padded(const Expr &size) const;
  Shape padded(ShapeRef sizes) const;

  /// The value, as an i64 scalar.
  prim::Tensor compute(prim::Builder &b, const Expr &size) const;

private:
  enum class Side : uint8_t { Lower, Upper };
  std::optional<Expr> limitOf(const Expr &size, Side side) const;
  std::optional<Expr> limitOf(const AtomRef &atom, Side side) const;
  prim::Tensor compute(prim::Builder &b, const AtomRef &atom) const;

  llvm::StringMap<prim::DefineSizeOp> definitions;
};

} // namespace tcc
