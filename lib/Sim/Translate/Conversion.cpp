// The cvt instruction.

#include "Translate/FloatCodec.h"

#include <llvm/ADT/APSInt.h>

namespace tcc::sim {
namespace {

namespace intrinsic = llvm::Intrinsic;

/// In a conversion, `.ftz` applies only to the side that is f32.
FloatCodec codecFor(Translator &t, Type type, bool flush) {
  return {t, type, flush && type.bits == 32};
}

Value *roundToIntegral(Translator &t, Value *real, unsigned mode) {
  constexpr std::array modes{intrinsic::roundeven, intrinsic::trunc, intrinsic::floor,
                             intrinsic::ceil};
  return t.b.CreateUnaryIntrinsic(modes[mode], real);
}

void integerToInteger(Translator &t, Type to, Type from) {
  auto &b = t.b;
  Value *x = t.read(1, from);
  if (t.take("sat")) {
    constexpr unsigned kHoldsBoth = 128;
    auto limit = [&](const llvm::APInt &value) {
      return b.getInt(to.isSigned() ? value.sext(kHoldsBoth) : value.zext(kHoldsBoth));
    };
    x = b.CreateIntCast(x, b.getIntNTy(kHoldsBoth), from.isSigned());
    x = b.CreateBinaryIntrinsic(intrinsic::smax, x,
                                limit(llvm::APSInt::getMinValue(to.bits, !to.isSigned())));
    x = b.CreateBinaryIntrinsic(intrinsic::smin, x,
                                limit(llvm::APSInt::getMaxValue(to.bits, !to.isSigned())));
  }
  t.setResult(b.CreateIntCast(x, b.getIntNTy(to.bits), from.isSigned()), to.isSigned());
}

void integerToFloat(Translator &t, Type to, Type from) {
  auto &b = t.b;
  FloatCodec result = codecFor(t, to, t.take("ftz"));
  result.takeResultModifiers();
  Value *x = b.CreateIntCast(t.read(1, from), b.getInt64Ty(), from.isSigned());
  Value *isSigned = b.getInt32(from.isSigned());
  Value *real = nullptr;
  if (from.bits < 64)
    real = b.CreateSIToFP(x, b.getDoubleTy());
  else if (to.bits == 64)
    real = t.callHost(integerToF64, {x, isSigned, t.constantOf(result.rounding)});
  else
    real = t.callHost(integerForNarrowing, {x, isSigned});
  t.setResult(result.encode(real));
}

void floatToInteger(Translator &t, Type to, Type from) {
  auto &b = t.b;
  t.take("sat"); // It always saturates.
  Value *x = codecFor(t, from, t.take("ftz")).decode(t.read(1, from.lane()));
  x = roundToIntegral(t, x, t.requireOneOf({"rni", "rzi", "rmi", "rpi"}));
  Value *result = b.CreateIntrinsic(
      b.getIntNTy(to.bits), to.isSigned() ? intrinsic::fptosi_sat : intrinsic::fptoui_sat, {x});
  // NaN gives zero, unless either side has 64 bits.
  if (from.bits == 64 || to.bits == 64)
    result = b.CreateSelect(b.CreateFCmpUNO(x, x), Translator::like(result, 1ULL << (to.bits - 1)),
                            result);
  t.setResult(result, to.isSigned());
}

void floatToFloat(Translator &t, Type to, Type from) {
  bool flush = t.take("ftz");
  auto integral = t.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  FloatCodec result = codecFor(t, to, flush);
  result.takeResultModifiers();
  llvm::SmallVector<Value *> lanes;
  for (unsigned lane = 0; lane < to.lanes; ++lane) { // The first operand fills the upper lane.
    Value *x = codecFor(t, from, flush).decode(t.read(to.lanes - lane, from));
    lanes.push_back(result.encode(integral ? roundToIntegral(t, x, *integral) : x));
  }
  t.setResult(t.pack(lanes));
}

void floatsToFloat8(Translator &t, unsigned isE5M2) {
  t.requireOneOf({"rn"});
  t.requireOneOf({"satfinite"});
  Type from = t.takeType();
  if (from.kind != Type::Float || from.bits != 32)
    t.refuse("the simulator rounds to float8 only from f32");
  llvm::SmallVector<Value *> lanes;
  for (unsigned operand : {2, 1}) { // The first operand fills the upper byte.
    Value *x = codecFor(t, from, false).decode(t.read(operand, from));
    lanes.push_back(
        t.b.CreateTrunc(t.callHost(narrowToFloat8, {x, t.b.getInt32(isE5M2)}), t.b.getInt8Ty()));
  }
  t.setResult(t.pack(lanes));
}

void convert(Translator &t) {
  if (std::optional<unsigned> isE5M2 = t.takeOneOf({"e4m3x2", "e5m2x2"}))
    return floatsToFloat8(t, *isE5M2);
  Type to = t.takeType();
  Type from = t.takeType();
  if (from.lanes != 1 || (to.lanes != 1 && !(to.isFloat() && from.isFloat())))
    t.refuse("unknown conversion");
  if (to.isFloat())
    (from.isFloat() ? floatToFloat : integerToFloat)(t, to, from);
  else
    (from.isFloat() ? floatToInteger : integerToInteger)(t, to, from);
}

} // namespace

void addConversionInstructions(InstructionSet &set) { set.general["cvt"] = convert; }

} // namespace tcc::sim
