// Builds primitives as arithmetic: `y * (g - sum(g * y, {axis}))`.
//
// These functions broadcast as NumPy does but never promote: tensor operands must have one element
// type, and a scalar takes that type. Axes count from 0. Whatever breaks a type rule throws
// tcc::Error. An op that would change nothing is not built.
#pragma once

#include "prim/Prim.h"

#include <concepts>
#include <variant>

namespace tcc::prim {

/// A number as Python has it.
class Scalar {
public:
  template <std::integral T> Scalar(T v) : value(static_cast<int64_t>(v)) {} // NOLINT
  Scalar(double v) : value(v) {}                                             // NOLINT

  bool isFloat() const { return std::holds_alternative<double>(value); }
  double toDouble() const;
  /// Rounds towards zero, and saturates.
  int64_t toInteger() const;

private:
  std::variant<int64_t, double> value;
};

/// Either side of an elementwise op.
class Operand : public std::variant<Tensor, Scalar> {
public:
  Operand(Tensor tensor) : variant(tensor) {} // NOLINT
  Operand(Scalar scalar) : variant(scalar) {} // NOLINT
  template <typename T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : variant(Scalar(number)) {} // NOLINT
};

/// Knows where ops go and which source line they get. It must outlive its Tensors.
class Builder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Tensor use(mlir::Value value) { return value ? Tensor(*this, value) : Tensor(); }
  TensorType tensorType(ShapeRef sizes, DType dtype) {
    return TensorType::get(getContext(), sizes, dtype);
  }

  /// Builds an op with a result for each of `types`, and gives those the types that its rule says.
  /// For some ops these are `types`.
  template <typename Op, typename... Arguments>
  Op makeOp(mlir::TypeRange types, Arguments &&...rest) {
    auto op = Op::create(*this, getLoc(), types, std::forward<Arguments>(rest)...);
    try {
      setResultTypes(op, op.typeRule());
    } catch (...) {
      op.erase();
      throw;
    }
    return op;
  }
  /// The same for an op with one result.
  template <typename Op, typename... Arguments> Tensor make(TensorType type, Arguments &&...rest) {
    return use(makeOp<Op>(mlir::TypeRange(type), std::forward<Arguments>(rest)...)->getResult(0));
  }

  /// The value is converted to `dtype` as a cast would.
  Tensor constant(Scalar value, DType dtype, ShapeRef sizes = {});
  /// i64 coordinates along `axis`.
  Tensor iota(ShapeRef sizes, int64_t axis);
  /// A size as a scalar of `dtype`.
  Tensor size(const Expr &value, DType dtype);

private:
  static void setResultTypes(mlir::Operation *op, llvm::ArrayRef<TensorType> types);
};

Tensor fullLike(Tensor like, Scalar value);
/// The value of every element, if `value` is a constant.
std::optional<Scalar> constantOf(mlir::Value value);
/// See prim.random.
Tensor uniform(Tensor state, int64_t draw, ShapeRef sizes);
/// The random state after this many draws.
Tensor advance(Tensor state, int64_t draws);

// Elementwise. Arithmetic on f16 and bf16 computes in f32 and rounds after each op; convert with
// `widen` first to round only once.

Tensor convert(Tensor x, DType dtype);
/// Converts to the compute type.
Tensor widen(Tensor x);
Tensor detach(Tensor x);
/// A dense copy, which is stored. See prim.materialize.
Tensor materialize(Tensor x, bool early = false);
/// `start` may be null. See prim.update_slice.
Tensor updateSlice(Tensor base, Tensor update, ShapeRef offsets, Tensor start = {},
                   int64_t axis = 0);
/// The value of `x`, whose gradient goes to `receiver` alone. Both have one float type.
Tensor redirect(Tensor x, Tensor receiver);

Tensor operator-(Tensor x);
Tensor operator~(Tensor x);
Tensor abs(Tensor x);
/// -1, 0 or 1, and 0 for NaN.
Tensor sign(Tensor x);
Tensor exp(Tensor x);
Tensor expm1(Tensor x);
Tensor log(Tensor x);
Tensor log2(Tensor x);
Tensor log10(Tensor x);
Tensor log1p(Tensor x);
Tensor sqrt(Tensor x);
Tensor rsqrt(Tensor x);
Tensor sin(Tensor x);
Tensor cos(Tensor x);
Tensor tan(Tensor x);
Tensor tanh(Tensor x);
Tensor erf(Tensor x);
Tensor floor(Tensor x);
Tensor ceil(Tensor x);
Tensor trunc(Tensor x);
Tensor roundToEven(Tensor x);
Tensor isNan(Tensor x);
/// See prim.special and prim.bitcast. Neither passes a gradient.
Tensor special(SpecialFunction function, llvm::ArrayRef<Operand> operands);
Tensor bitcast(Tensor x, DType dtype);

Tensor operator+(Operand a, Operand b);
Tensor operator-(Operand a, Operand b);
Tensor operator*(Operand a, Operand b);
/// Integers round towards zero.
Tensor operator/(Operand a, Operand b);
Tensor operator&(Operand a, Operand b);
Tensor operator|(Operand a, Operand b);
Tensor operator^(Operand a, Operand b);
/// Has the sign of `a`.
Tensor rem(Operand a, Operand b);
Tensor pow(Operand a, Operand b);
Tensor atan2(Operand y, Operand x);
Tensor maximum(Operand a, Operand b);
Tensor minimum(Operand a, Operand b);
/// a * b + c, rounded once if it is a float.
Tensor fma(Operand a, Operand b, Operand c);

Tensor compare(Comparison kind, Operand a, Operand b);
inline Tensor equal(Operand a, Operand b) { return compare(Comparison::Eq, a, b); }
inline Tensor notEqual(Operand a, Operand b) { return compare(Comparison::Ne, a, b); }
inline Tensor operator<(Operand a, Operand b) { return compare(Comparison::Lt, a, b); }
inline Tensor operator<=(Operand a, Operand b) { return compare(Comparison::Le, a, b); }
inline Tensor operator>(Operand a, Operand b) { return compare(Comparison::Gt, a, b); }
inline Tensor operator>=(Operand a, Operand b) { return compare(Comparison::Ge, a, b); }
/// At least one of the two values must be a tensor.
Tensor select(Tensor condition, Operand onTrue, Operand onFalse);

// Movement.

/// The shape that both broadcast to.
Shape broadcastShapes(ShapeRef a, ShapeRef b);
/// Adds leading dimensions if `sizes` has more.
Tensor broadcast(Tensor x, ShapeRef sizes);
Tensor reshape(Tensor x, ShapeRef sizes);
Tensor unsqueeze(Tensor x, int64_t axis);
/// Drops these axes, which have size 1.
Tensor squeeze(Tensor x, llvm::ArrayRef<int64_t> axes);
/// Dimension i of the result is dimension order[i] of `x`.
Tensor transpose(Tensor x, llvm::ArrayRef<int64_t> order);
Tensor swapAxes(Tensor x, int64_t a, int64_t b);
Tensor slice(Tensor x, int64_t axis, const Expr &start, const Expr &count, int64_t step = 1);
/// `base` with `update` in place of the slice that starts at `start` and has its size.
Tensor updateSlice(Tensor base, Tensor update, int64_t axis, const Expr &start, int64_t step = 1);
/// Zeros of `size` along `axis`, with `x` at start, start + step, ...
Tensor padTo(Tensor x, int64_t axis, const Expr &start, const Expr &size, int64_t step = 1);
/// A negative amount cuts elements off.
Tensor pad(Tensor x, int64_t axis, const Expr &before, const Expr &after, Scalar value = 0);
/// Each element moved `distance` places on, with `filler` in the places that this frees.
Tensor shifted(Tensor x, int64_t axis, int64_t distance, Scalar filler);
Tensor reverse(Tensor x, int64_t axis);
Tensor concat(llvm::ArrayRef<Tensor> parts, int64_t axis);

// Indexing. An index that comes from the user goes through `checkIndex` first.

/// An i64 index in [0, size). One outside that range, or outside [-size, size) if `wrapNegative`,
/// becomes 0 and sets the error flag.
Tensor checkIndex(Tensor indices, const Expr &size, bool wrapNegative);
/// See prim.gather: NumPy's `take`. The other gathers are this one on a flattened tensor.
Tensor gather(Tensor x, Tensor indices, int64_t axis);
/// `updates` has the shape of `gather(base, indices, axis)`. Both are deterministic.
Tensor scatterAdd(Tensor base, Tensor indices, Tensor updates, int64_t axis);
Tensor scatterReplace(Tensor base, Tensor indices, Tensor updates, int64_t axis);

// Reductions keep their axes with size 1, accumulate in the compute type, and return x's type.
// No axes means no reduction. On bool, Max is "any" and Min is "all".

Tensor reduce(Reduction kind, Tensor x, llvm::ArrayRef<int64_t> axes);
/// The value that a reduction of no elements has.
Scalar identityOf(Reduction kind, DType dtype);
Tensor sum(Tensor x, llvm::ArrayRef<int64_t> axes);
Tensor mean(Tensor x, llvm::ArrayRef<int64_t> axes);
/// The i64 position of the first Max or Min along `axis`, or of the first NaN.
Tensor argReduce(Reduction kind, Tensor x, int64_t axis);
/// One step of such a reduction.
Tensor combine(Reduction kind, Tensor a, Tensor b);
/// See prim.cumulative. A recurrence takes f32 or f64.
Tensor cumulative(Reduction kind, Tensor x, int64_t axis);
Tensor cumsum(Tensor x, int64_t axis);
Tensor recurrence(Tensor factors, Tensor terms, int64_t axis);

/// Operands have rank 2 or more, and their batch dimensions broadcast. `bias` is null or [N], or
/// for matrices of rank 2 a sum to add to.
/// The result has the operands' type, unless `dtype` asks for their compute type. Any element type
/// but bool works. Pass f16 and bf16 as they are: widened, they would miss the tensor cores.
Tensor matmul(Tensor a, Tensor b, Tensor bias = {}, std::optional<DType> dtype = {});
/// See prim.grouped_matmul.
Tensor groupedMatmul(Tensor a, Tensor b, Tensor ends, DType dtype);

// Composites take f32 or f64; see their ops.

Tensor sigmoid(Tensor x);
Tensor silu(Tensor x);
Tensor gelu(Tensor x, bool approximate);
Tensor geluSlope(Tensor x, bool approximate);
/// Give the final `dtype` here: the gradient then reads the rounded result, as in PyTorch.
Tensor softmax(Tensor x, int64_t axis, DType dtype, bool safe = false);
Tensor logSoftmax(Tensor x, int64_t axis);
Tensor normalize(Tensor x, llvm::ArrayRef<int64_t> axes, double epsilon, bool centered);
/// What `normalize` multiplies by, with the axes kept.
Tensor inverseDeviation(Tensor x, llvm::ArrayRef<int64_t> axes, double epsilon, bool centered);
Tensor crossEntropy(Tensor logits, Tensor targets, int64_t axis, double smoothing);

} // namespace tcc::prim
