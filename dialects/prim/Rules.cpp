#include "prim/Rules.h"

namespace tcc::prim {

std::ostream &operator<<(std::ostream &stream, TensorType type) {
  return stream << nameOf(type.getDtype()) << toString(type.getSizes());
}

void requireElements(TensorType type, Elements elements) {
  DType dtype = type.getDtype();
  auto expect = [&](bool holds, const char *what) {
    require(holds, "expected ", what, " elements, not ", nameOf(dtype));
  };
  switch (elements) {
  case Elements::Any:
    return;
  case Elements::Number:
    return expect(dtype != DType::Bool, "integer or float");
  case Elements::Float:
    return expect(isFloat(dtype), "float");
  case Elements::Wide:
    return expect(isFloat(dtype) && dtype == computeType(dtype), "f32 or f64");
  case Elements::Bits:
    return expect(!isFloat(dtype), "integer or bool");
  case Elements::Index:
    return expect(dtype == DType::I64, "i64");
  }
}

void requireAxis(TensorType type, int64_t axis) {
  require(axis >= 0 && axis < type.getRank(), type, " has no axis ", axis);
}

void requireAxes(TensorType type, llvm::ArrayRef<int64_t> axes) {
  require(!axes.empty(), "expected at least one axis");
  for (auto [position, axis] : llvm::enumerate(axes)) {
    requireAxis(type, axis);
    require(position == 0 || axes[position - 1] < axis, "the axes must be in increasing order");
  }
}

void requireSame(TensorType actual, TensorType expected, const char *what) {
  require(actual == expected, "expected ", what, " to be ", expected, ", not ", actual);
}

TensorType uniformType(mlir::Operation *op, Elements elements) {
  TensorType type = typeOf(op->getOperand(0));
  for (mlir::Value operand : op->getOperands())
    requireSame(typeOf(operand), type, "each operand");
  requireElements(type, elements);
  return type;
}

TensorType withSize(TensorType type, int64_t axis, const Expr &size) {
  requireAxis(type, axis);
  Shape sizes(type.getSizes());
  sizes[axis] = size;
  return type.with(sizes);
}

void Builder::setResultTypes(mlir::Operation *op, llvm::ArrayRef<TensorType> types) {
  for (auto [result, type] : llvm::zip_equal(op->getResults(), types))
    result.setType(type);
}

llvm::LogicalResult verifyTypeRule(mlir::Operation *op, llvm::function_ref<TensorTypes()> rule) {
  try {
    TensorTypes types = rule();
    require(types.size() == op->getNumResults(), "expected ", types.size(), " results, not ",
            op->getNumResults());
    for (auto [index, type] : llvm::enumerate(types))
      requireSame(typeOf(op->getResult(index)), type,
                  types.size() == 1 ? "the result" : concatenate("result ", index).c_str());
    return mlir::success();
  } catch (const Error &error) {
    return op->emitOpError(error.what());
  }
}

} // namespace tcc::prim
