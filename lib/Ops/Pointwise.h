// What the elementwise families share.
#pragma once

#include "tcc/Ops/OpTable.h"

namespace tcc::ops {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

using Names = std::initializer_list<llvm::StringRef>;

/// Adds aliases, and overloads that differ only in whether an operand is a number.
template <typename Function>
void addEach(OpTable &ops, Names names, llvm::StringRef signature, Function function) {
  for (llvm::StringRef name : names)
    ops.add(("aten::" + name + signature).str(), function);
}

/// Each `body` gets its operands in the compute type; see `pointwise`.
void addUnary(OpTable &ops, Names names, Promotion promotion, Tensor (*body)(Tensor));
void addBinary(OpTable &ops, Names names, Promotion promotion, Tensor (*body)(Tensor, Tensor));

/// As `addBinary`, for the ops that round a number to the common type before they use it.
void addRoundingBinary(OpTable &ops, Names names, Tensor (*body)(Tensor, Tensor));

/// `x` in its compute type. Refuses bools and integers.
Tensor widenFloat(Tensor x);
void requireSameType(Tensor a, Tensor b);

/// Makes an op on floats of any width from a function on f32 and f64.
template <typename... Parameters> auto widened(Tensor (*body)(Tensor, Parameters...)) {
  return [=](Tensor self, Parameters... parameters) {
    return convert(body(widenFloat(self), parameters...), self.dtype());
  };
}

/// The product, which for bools is their conjunction.
inline Tensor times(Tensor a, Tensor b) { return a.dtype() == DType::Bool ? a & b : a * b; }

inline Tensor isNonzero(Tensor x) { return convert(x, DType::Bool); }
Tensor isFinite(Tensor x);
Tensor isInfinite(Tensor x);

/// `x` times `factor`; builds nothing for a factor of 1.
Tensor scaled(const OpContext &ctx, Tensor x, const Number &factor);

/// `f(x)` where `condition` holds, and `otherwise` elsewhere. There `f` is given `harmless` in
/// place of `x`, so that an infinite slope cannot turn the zero gradient into NaN.
Tensor applyWhere(Tensor condition, llvm::function_ref<Tensor(Tensor)> f, Tensor x,
                  prim::Scalar harmless, prim::Operand otherwise);

/// Gives both the sizes that they broadcast to.
inline void broadcastBoth(Tensor &a, Tensor &b) {
  Shape sizes = prim::broadcastShapes(a.sizes(), b.sizes());
  a = broadcast(a, sizes);
  b = broadcast(b, sizes);
}

/// -|x|, with the derivatives of -x at zero. There abs would give a smooth function no curvature.
inline Tensor negativeMagnitude(Tensor x) { return select(x < 0, x, -x); }

/// x * log(y), and 0 where x is 0.
Tensor timesLog(Tensor x, Tensor y);
/// The same, for a `logarithm` of `argument` that is computed more accurately.
Tensor timesLogarithm(Tensor x, Tensor argument, Tensor logarithm);
Tensor logSigmoid(Tensor x);

/// Sets the error flag where PyTorch raises an error for bad data.
void assertEverywhere(Tensor holds);

} // namespace tcc::ops
