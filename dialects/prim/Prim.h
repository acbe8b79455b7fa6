#pragma once

#include "tcc/Support/DType.h"
#include "tcc/Symbolic/Shape.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace tcc::prim {
class Builder;
class Gradients;
namespace detail {
struct ExprsAttrStorage;
struct TensorTypeStorage;
} // namespace detail
} // namespace tcc::prim

#include "prim/PrimDialect.h.inc"
#include "prim/PrimEnums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "prim/PrimTypes.h.inc"
#define GET_ATTRDEF_CLASSES
#include "prim/PrimAttrs.h.inc"

namespace tcc::prim {

template <typename Op> class ZeroGradient : public mlir::OpTrait::TraitBase<Op, ZeroGradient> {};

inline TensorType typeOf(mlir::Value tensor) { return llvm::cast<TensorType>(tensor.getType()); }

/// What a type rule gives for an op with any number of results.
using TensorTypes = llvm::SmallVector<TensorType, 2>;

/// A value, with the builder that adds ops on it. Tensor.h has the arithmetic.
class Tensor {
public:
  Tensor() = default;
  Tensor(Builder &builder, mlir::Value value) : owner(&builder), held(value) {}

  explicit operator bool() const { return static_cast<bool>(held); }
  mlir::Value value() const { return held; }
  Builder &builder() const { return *owner; }

  TensorType type() const { return typeOf(held); }
  DType dtype() const { return type().getDtype(); }
  ShapeRef sizes() const { return type().getSizes(); }
  int64_t rank() const { return type().getRank(); }
  /// A negative axis counts from the end.
  Expr size(int64_t axis) const { return sizes()[axis < 0 ? axis + rank() : axis]; }
  Expr numElements() const { return type().getNumElements(); }

private:
  Builder *owner = nullptr;
  mlir::Value held;
};

} // namespace tcc::prim

#include "prim/PrimInterfaces.h.inc"
#define GET_OP_CLASSES
#include "prim/PrimOps.h.inc"

namespace tcc::prim {

/// The type of one element in `arith`: a bool is i1, and u8 is i8.
mlir::Type scalarType(mlir::MLIRContext *context, DType dtype);
/// `value` as a constant of such a type. An integer type keeps the low bits.
mlir::Value scalarConstant(mlir::ImplicitLocOpBuilder &b, mlir::Type type, int64_t value);

/// In the IR an expression is an integer, or a string that Expr::parse reads.
mlir::ParseResult parseExpr(mlir::AsmParser &parser, Expr &e);
void printExpr(mlir::AsmPrinter &printer, const Expr &e);
mlir::ParseResult parseExprs(mlir::AsmParser &parser, Shape &list);
void printExprs(mlir::AsmPrinter &printer, ShapeRef list);

} // namespace tcc::prim
