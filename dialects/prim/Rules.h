// What the ops' type rules share. Private to the dialect.
#pragma once

#include "prim/Gradients.h"
#include "prim/Tensor.h"
#include "tcc/Support/Error.h"

namespace tcc::prim {

/// "f32[2, 3]"
std::ostream &operator<<(std::ostream &stream, TensorType type);

/// `Wide` is f32 or f64; `Bits` is an integer or bool; `Index` is i64.
enum class Elements : uint8_t { Any, Number, Float, Wide, Bits, Index };

void requireElements(TensorType type, Elements elements);
void requireAxis(TensorType type, int64_t axis);
/// Axes must be in range and in increasing order.
void requireAxes(TensorType type, llvm::ArrayRef<int64_t> axes);
void requireSame(TensorType actual, TensorType expected, const char *what);

/// The one type of all the operands of `op`.
TensorType uniformType(mlir::Operation *op, Elements elements);
/// `type` with another size along `axis`.
TensorType withSize(TensorType type, int64_t axis, const Expr &size);

llvm::LogicalResult verifyTypeRule(mlir::Operation *op, llvm::function_ref<TensorTypes()> rule);

} // namespace tcc::prim
