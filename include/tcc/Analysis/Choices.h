// Tensors that hold at most two known numbers, such as `(1 - mask) * -1e9`.
#pragma once

#include "prim/Tensor.h"

namespace tcc {

/// select(condition, onTrue, onFalse). The condition has the tensor's sizes. A constant has none,
/// and both of its numbers are equal.
struct Choice {
  mlir::Value condition;
  double onTrue, onFalse;
};

/// What it builds it reuses, so the builder's place must only move forward within a function.
class Choices {
public:
  std::optional<Choice> of(prim::Tensor x) { return of(x, mostDepth); }
  /// The value of every element, if there is one.
  std::optional<double> numberOf(prim::Tensor x);

private:
  static constexpr int mostDepth = 32;

  std::optional<Choice> of(prim::Tensor x, int depth);
  std::optional<Choice> derive(prim::Tensor x, int depth);

  llvm::DenseMap<mlir::Value, std::optional<Choice>> known;
};

struct ScaledTensor {
  prim::Tensor tensor;
  double scale = 1;
};
/// The 16-bit tensor, or null, that `x` is made from by casts and views, in the sizes of `x`.
/// With `mayScale` it also looks through positive factors.
ScaledTensor narrowOperand(Choices &choices, prim::Tensor x, bool mayScale);

/// An op that multiplies or divides one of its operands by a positive number.
struct Scaling {
  mlir::Value operand;
  double factor;
};
std::optional<Scaling> asScaling(Choices &choices, prim::Tensor x);

/// `number` as a cast to `dtype` leaves it.
double castTo(prim::Builder &b, double number, DType dtype);

} // namespace tcc
