// Arithmetic on scalars and vectors alike, written as in C: `select(x < 0, -x, x) * 2`.
#pragma once

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

namespace tcc::emit {

/// 1 for a scalar.
int64_t lanesOf(mlir::Value value);
/// A vector, or for one lane the element itself.
mlir::Type vectorOf(mlir::Type element, int64_t lanes);
/// Repeats a scalar. A vector must have that many lanes already.
mlir::Value spread(mlir::ImplicitLocOpBuilder &b, mlir::Value value, int64_t lanes);

/// A scalar or a vector, with the builder of its ops. A scalar beside a vector is repeated, and a
/// number takes the other operand's type. Integers compare as signed, and shift in zeros.
class Lanes {
public:
  Lanes(mlir::ImplicitLocOpBuilder &b, mlir::Value value) : b(&b), value(value) {}
  operator mlir::Value() const { return value; } // NOLINT(google-explicit-constructor)

  mlir::ImplicitLocOpBuilder &builder() const { return *b; }
  mlir::Type element() const { return mlir::getElementTypeOrSelf(value); }
  int64_t count() const { return lanesOf(value); }

  /// A constant of this type. An integer keeps the low bits of `number`, which must be whole.
  Lanes like(double number) const;
  Lanes like(Lanes other) const { return other; }
  /// The result of a cast, such as arith::BitcastOp, to another element type.
  template <typename Cast> Lanes to(mlir::Type element) const {
    return {*b, Cast::create(*b, vectorOf(element, count()), value)};
  }
  Lanes bits() const { return to<mlir::arith::BitcastOp>(b->getI32Type()); }
  Lanes asFloat() const { return to<mlir::arith::BitcastOp>(b->getF32Type()); }

  template <typename Op, typename... Others> Lanes apply(const Others &...others) const {
    int64_t lanes = std::max({count(), like(others).count()...});
    mlir::Value first = spread(*b, value, lanes);
    // A list fixes the order in which the ops are written.
    llvm::SmallVector<mlir::Value, 3> operands = {first, spread(*b, like(others), lanes)...};
    return {*b, Op::create(*b, mlir::TypeRange(first.getType()), operands)};
  }

  template <typename T> Lanes operator+(const T &y) const {
    return isFloat() ? apply<mlir::arith::AddFOp>(y) : apply<mlir::arith::AddIOp>(y);
  }
  template <typename T> Lanes operator-(const T &y) const {
    return isFloat() ? apply<mlir::arith::SubFOp>(y) : apply<mlir::arith::SubIOp>(y);
  }
  template <typename T> Lanes operator*(const T &y) const {
    return isFloat() ? apply<mlir::arith::MulFOp>(y) : apply<mlir::arith::MulIOp>(y);
  }
  template <typename T> Lanes operator/(const T &y) const { return apply<mlir::arith::DivFOp>(y); }
  template <typename T> Lanes operator&(const T &y) const { return apply<mlir::arith::AndIOp>(y); }
  template <typename T> Lanes operator|(const T &y) const { return apply<mlir::arith::OrIOp>(y); }
  template <typename T> Lanes operator^(const T &y) const { return apply<mlir::arith::XOrIOp>(y); }
  Lanes operator<<(int places) const { return apply<mlir::arith::ShLIOp>(places); }
  Lanes operator>>(int places) const { return apply<mlir::arith::ShRUIOp>(places); }
  Lanes operator-() const { return apply<mlir::arith::NegFOp>(); }

  // With a NaN these are all false.
  template <typename T> Lanes operator<(const T &y) const {
    return compare(F::OLT, I::slt, like(y));
  }
  template <typename T> Lanes operator>(const T &y) const {
    return compare(F::OGT, I::sgt, like(y));
  }
  template <typename T> Lanes operator>=(const T &y) const {
    return compare(F::OGE, I::sge, like(y));
  }
  template <typename T> Lanes equals(const T &y) const { return compare(F::OEQ, I::eq, like(y)); }
  Lanes isNan() const { return compare(F::UNO, I::ne, *this); }
  bool isFloat() const { return llvm::isa<mlir::FloatType>(element()); }

private:
  using F = mlir::arith::CmpFPredicate;
  using I = mlir::arith::CmpIPredicate;

  Lanes compare(F ofFloats, I ofIntegers, Lanes other) const;

  mlir::ImplicitLocOpBuilder *b;
  mlir::Value value;
};

Lanes select(Lanes condition, Lanes ifTrue, Lanes ifFalse);
inline Lanes select(Lanes condition, double ifTrue, Lanes ifFalse) {
  return select(condition, ifFalse.like(ifTrue), ifFalse);
}
inline Lanes select(Lanes condition, Lanes ifTrue, double ifFalse) {
  return select(condition, ifTrue, ifTrue.like(ifFalse));
}
inline Lanes abs(Lanes x) { return x.apply<mlir::math::AbsFOp>(); }

} // namespace tcc::emit
