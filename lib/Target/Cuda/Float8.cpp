#include "Float8.h"

#include "tcc/Support/DType.h"
#include "tcc/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;

namespace tcc {
namespace {

constexpr int f32Fraction = 23, f32Bias = 127;
constexpr uint32_t f32Infinity = 0x7f800000, signOfByte = 0x80, nanByte = 0x7f;

/// Converts between f32 and the byte of one float8 type, which it holds in an i32.
class Codec {
public:
  explicit Codec(Operation *op, Type type)
      : b(op->getLoc(), op), type(type), hasInfinity(isa<Float8E5M2Type>(type)),
        dtype(hasInfinity ? DType::F8E5M2 : DType::F8E4M3), fraction(significantBits(dtype) - 1),
        bias((1 << (6 - fraction)) - 1), firstSpecial(hasInfinity ? 0x7c : nanByte) {}

  Value decode(Value narrow) {
    Value byte = arith::ExtUIOp::create(b, b.getI32Type(),
                                        arith::BitcastOp::create(b, b.getI8Type(), narrow));
    Value magnitude = with<arith::AndIOp>(byte, nanByte);
    // With the fractions aligned, only the biases differ. That holds for subnormals too.
    Value aligned = with<arith::ShLIOp>(magnitude, f32Fraction - fraction);
    Value finite = arith::MulFOp::create(b, asFloat(aligned), real(std::ldexp(1, f32Bias - bias)));
    Value bits = arith::SelectOp::create(
        b, arith::CmpIOp::create(b, arith::CmpIPredicate::uge, magnitude, word(firstSpecial)),
        with<arith::OrIOp>(aligned, f32Infinity), asBits(finite));
    Value sign = with<arith::ShLIOp>(with<arith::AndIOp>(byte, signOfByte), 24);
    return asFloat(arith::OrIOp::create(b, bits, sign));
  }

  /// `wide` is an f32 or a vector of two.
  Value encode(Value wide, Operation *module, const std::set<Arch> &archs) {
    bool allHaveInstruction = archs.begin()->hasFloat8();
    auto pair = dyn_cast<VectorType>(wide.getType());
    SmallVector<Value, 2> vectorWidth = {wide};
    if (pair)
      vectorWidth = {vector::ExtractOp::create(b, wide, 0), vector::ExtractOp::create(b, wide, 1)};
    Value both =
        archs.rbegin()->hasFloat8() ? roundBoth(vectorWidth.front(), vectorWidth.back()) : Value();
    for (auto [index, lane] : llvm::enumerate(vectorWidth)) {
      Value byte = both ? with<arith::ShRUIOp>(both, 8 * index) : roundMagnitude(lane);
      if (both && !allHaveInstruction) {
        Value computed = roundMagnitude(lane);
        byte = arith::SelectOp::create(b, hasInstruction(module), byte, computed);
      }
      lane = finish(lane, byte);
    }
    return pair ? vector::FromElementsOp::create(b, pair.clone(type), vectorWidth)
                : vectorWidth.front();
  }

private:
  Value word(uint32_t bits) {
    return arith::ConstantIntOp::create(b, static_cast<int32_t>(bits), 32);
  }
  Value real(double x) { return arith::ConstantOp::create(b, b.getFloatAttr(b.getF32Type(), x)); }
  Value asBits(Value x) { return arith::BitcastOp::create(b, b.getI32Type(), x); }
  Value asFloat(Value x) { return arith::BitcastOp::create(b, b.getF32Type(), x); }
  template <typename Op> Value with(Value x, uint32_t bits) { return Op::create(b, x, word(bits)); }
  Value compare(arith::CmpFPredicate how, Value x, Value y) {
    return arith::CmpFOp::create(b, how, x, y);
  }

  Value hasInstruction(Operation *module) {
    auto callee = LLVM::lookupOrCreateFn(b, module, hasFloat8Function, {}, b.getI1Type());
    return LLVM::CallOp::create(b, *callee, ValueRange()).getResult();
  }

  Value roundBoth(Value low, Value high) {
    StringRef name = hasInfinity ? "llvm.nvvm.ff.to.e5m2x2.rn" : "llvm.nvvm.ff.to.e4m3x2.rn";
    auto call = LLVM::CallIntrinsicOp::create(b, b.getI16Type(), b.getStringAttr(name),
                                              ValueRange{high, low});
    return arith::ExtUIOp::create(b, b.getI32Type(), call.getResult(0));
  }

  /// As the instruction does it, but for the sign: to nearest even, and at most the largest.
  Value roundMagnitude(Value x) {
    int dropped = f32Fraction - fraction;
    Value magnitude =
        arith::MinNumFOp::create(b, math::AbsFOp::create(b, x), real(largestFinite(dtype)));
    Value bits = asBits(magnitude);
    Value odd = with<arith::AndIOp>(with<arith::ShRUIOp>(bits, dropped), 1);
    uint32_t rebiasAndRound = (1U << (dropped - 1)) - 1 - ((f32Bias - bias) << f32Fraction);
    Value normal = with<arith::ShRUIOp>(
        arith::AddIOp::create(b, with<arith::AddIOp>(bits, rebiasAndRound), odd), dropped);
    // The last bit of this number is worth one subnormal step, so adding it does the rounding.
    Value anchor = real(std::ldexp(1, dropped + 1 - bias));
    Value subnormal = arith::SubIOp::create(b, asBits(arith::AddFOp::create(b, magnitude, anchor)),
                                            asBits(anchor));
    Value byte = arith::SelectOp::create(
        b, compare(arith::CmpFPredicate::OLT, magnitude, real(std::ldexp(1, 1 - bias))), subnormal,
        normal);
    return arith::SelectOp::create(b, compare(arith::CmpFPredicate::UNO, x, x), word(nanByte),
                                   byte);
  }

  /// PyTorch keeps the sign of a NaN, and lets e5m2 overflow.
  Value finish(Value x, Value byte) {
    if (hasInfinity) {
      constexpr double halfwayToInfinity = 61440;
      Value overflows =
          compare(arith::CmpFPredicate::OGE, math::AbsFOp::create(b, x), real(halfwayToInfinity));
      byte = arith::SelectOp::create(b, overflows, word(firstSpecial), byte);
    }
    Value sign = with<arith::AndIOp>(with<arith::ShRUIOp>(asBits(x), 24), signOfByte);
    return arith::BitcastOp::create(
        b, type, arith::TruncIOp::create(b, b.getI8Type(), arith::OrIOp::create(b, byte, sign)));
  }

  ImplicitLocOpBuilder b;
  Type type;
  bool hasInfinity;
  DType dtype;
  int fraction, bias;
  /// The least magnitude that is not finite.
  uint32_t firstSpecial;
};

} // namespace

void lowerFloat8(Operation *module, const std::set<Arch> &archs) {
  module->walk([&](Operation *op) {
    if (!isa<arith::ExtFOp, arith::TruncFOp>(op))
      return;
    bool widens = isa<arith::ExtFOp>(op);
    Value input = op->getOperand(0), result = op->getResult(0);
    Type narrow = getElementTypeOrSelf(widens ? input : result);
    if (narrow.getIntOrFloatBitWidth() != 8)
      return;
    require(getElementTypeOrSelf(widens ? result : input).isF32(),
            "a kernel converts float8 only to and from f32");
    Codec codec(op, narrow);
    result.replaceAllUsesWith(widens ? codec.decode(input) : codec.encode(input, module, archs));
    op->erase();
  });
}

} // namespace tcc
