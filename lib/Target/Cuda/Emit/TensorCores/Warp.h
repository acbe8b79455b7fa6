// A warp's matrices in registers, laid out as mma.sync.m16n8k16 has them.
#pragma once

#include "../Thread.h"

#include <array>

namespace tcc::emit {

/// One thread's share of a matrix that its warp holds. Entry (i, j) is the element at
/// `Warp::row(i)` and `Warp::column(j)`. Packed in pairs along a row, an accumulator is the next
/// matmul's left operand.
struct Fragments {
  int64_t rows = 0, columns = 0;
  Values values;

  static Fragments generate(int64_t rows, int64_t columns,
                            llvm::function_ref<mlir::Value(int64_t i, int64_t j)> entry);
  /// A matrix of the same sizes.
  Fragments map(llvm::function_ref<mlir::Value(int64_t i, int64_t j)> entry) const {
    return generate(rows, columns, entry);
  }
  mlir::Value operator()(int64_t i, int64_t j = 0) const { return values[i * columns + j]; }
  mlir::Value &at(int64_t i, int64_t j) { return values[i * columns + j]; }
};

/// The side of the squares that a warp multiplies.
inline constexpr int64_t square = 16;
/// The four registers of a packed square.
using Square = std::array<mlir::Value, 4>;
/// An operand of a product. In f32 it is the sum of three squares of bf16, the largest first, which
/// hold all its bits.
using Factor = llvm::SmallVector<Square, 3>;
/// A square of f32, with the two elements that each register of a packed one would hold.
using WideSquare = std::array<std::array<mlir::Value, 2>, 4>;

class Warp {
public:
  /// `element` is that of the operands: f16, bf16 or f32.
  Warp(Thread &thread, mlir::Type element);

  Thread &thread;
  mlir::ImplicitLocOpBuilder &b;
  const mlir::Type element;
  /// The warp's number in its block, and the thread's in its warp.
  const Expr index, lane;

  Expr row(int64_t i) const { return floorDiv(lane, 4) + 8 * i; }
  Expr column(int64_t j) const { return 2 * mod(lane, 4) + 8 * (j / 2) + j % 2; }

  /// An f32 matrix of these sizes in elements.
  Fragments zeros(int64_t rows, int64_t columns);
  /// Rounds it to the operands' type.
  Factor pack(WideSquare wide);
  /// Rounds two f32 to a vector of `type`.
  mlir::Value roundPair(mlir::Value first, mlir::Value second, mlir::Type type);
  mlir::Value widen(mlir::Value x);

  /// Four 8 by 8 matrices from shared memory; each lane gives the address of one row.
  Square loadMatrices(mlir::Value address, bool transposed);
  /// Transposes the 8 by 8 matrix of 16-bit elements that the warp holds in one register.
  mlir::Value transposeMatrix(mlir::Value pair);
  /// Adds `lhs` times `rhs` to the square (down, across) of `sum`. The first two registers of `rhs`
  /// give its first eight columns.
  void multiplyAdd(Fragments &sum, int64_t down, int64_t across, const Factor &lhs,
                   const Factor &rhs);

  mlir::Value fromLane(mlir::Value x, const Expr &source);
  /// Combines the values of the four threads that share a row.
  mlir::Value sumOverRow(mlir::Value x);
  mlir::Value maxOverRow(mlir::Value x);
  /// Whether this thread is the first of those four.
  mlir::Value leadsRow() { return thread.holds(-mod(lane, 4)); }

  // Arithmetic on f32.
  mlir::Value constant(double number);
  mlir::Value add(mlir::Value x, mlir::Value y) { return mlir::arith::AddFOp::create(b, x, y); }
  mlir::Value subtract(mlir::Value x, mlir::Value y) {
    return mlir::arith::SubFOp::create(b, x, y);
  }
  mlir::Value multiply(mlir::Value x, mlir::Value y) {
    return mlir::arith::MulFOp::create(b, x, y);
  }
  mlir::Value fma(mlir::Value x, mlir::Value y, mlir::Value z) { return call("fma", {x, y, z}); }
  /// Ignores a NaN.
  mlir::Value max(mlir::Value x, mlir::Value y) { return call("maxnum", {x, y}); }
  mlir::Value exp2(mlir::Value x) { return call("nvvm.ex2.approx.ftz", x); }
  mlir::Value log2(mlir::Value x) { return call("nvvm.lg2.approx.ftz.f", x); }
  mlir::Value reciprocal(mlir::Value x) { return call("nvvm.rcp.approx.ftz.f", x); }
  mlir::Value equals(mlir::Value x, double number);
  /// A null condition is true.
  mlir::Value select(mlir::Value condition, mlir::Value x, mlir::Value y);

  /// An i32.
  mlir::Value word(int64_t bits) { return thread.value(bits, b.getI32Type()); }

private:
  /// One instruction, which adds to eight columns of a square.
  Square multiplyHalf(const Square &sum, const Square &lhs, llvm::ArrayRef<mlir::Value> rhs);
  mlir::Value call(llvm::StringRef intrinsic, mlir::ValueRange operands);
  mlir::Value fromPartner(mlir::Value x, int64_t flippedBits);
};

/// `e`, or the nearer end of [low, high]. That makes 32 bits enough for what depends on it.
Expr clampedTo(const Expr &e, int64_t low, int64_t high);

/// Like Thread::holds, but guards that differ by a constant share their arithmetic.
mlir::Value allHold(Thread &thread, ShapeRef guards);

/// Keeps LLVM and ptxas from unrolling the loop whose body is being written.
void keepRolled(Thread &thread);

} // namespace tcc::emit
