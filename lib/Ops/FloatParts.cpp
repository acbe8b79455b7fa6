// Ops on a float's sign, exponent and last digit, and on the bits of any number.
#include "Axes.h"
#include "Families.h"
#include "Special.h"
#include "tcc/Ops/Ensure.h"

namespace tcc::ops {
namespace {

Tensor bitsOf(Tensor x) { return bitcast(x, x.dtype() == DType::F64 ? DType::I64 : DType::I32); }

Tensor signBit(Tensor x) {
  if (x.dtype() == DType::Bool)
    return fullLike(x, 0);
  return (isFloat(x.dtype()) ? bitsOf(x) : x) < 0;
}

Tensor copySign(Tensor magnitude, Tensor sign) {
  broadcastBoth(magnitude, sign);
  auto value = [&] { return prim::special(Special::Copysign, {magnitude, sign}); };
  // The slope is constant wherever it exists.
  return withDerivative(magnitude, value, [&](Tensor y) {
    return detach(select(equal(magnitude, 0), 0, y / magnitude));
  });
}

/// Magnitudes are ordered as their bits are. A 16-bit float is the leading bits of an f32, once
/// their exponents have the same bias.
Tensor nextAfter(OpContext &ctx, Tensor self, Tensor other) {
  DType common = commonType(ctx, Promotion::Common, {self, other});
  require(isFloat(common), "expected a tensor of floats, but got ", nameOf(common));
  require(!isFloat8(common), "it does not take ", nameOf(common));
  bool isHalf = common == DType::F16;
  int64_t step = isHalf ? 1 << 13 : common == DType::BF16 ? 1 << 16 : 1;
  auto neighbour = [&](Tensor from, Tensor to) {
    Tensor bits = bitsOf(isHalf ? minimum(abs(from), 0x1p16) * 0x1p-112 : abs(from));
    Tensor grows = equal(from, 0) | equal(to > from, from > 0);
    Tensor size = bitcast(select(grows, bits + step, bits - step), from.dtype());
    Tensor next = prim::special(Special::Copysign,
                                {isHalf ? size * 0x1p112 : size, select(equal(from, 0), to, from)});
    return select(isNan(from) | isNan(to), notANumber, select(equal(from, to), to, next));
  };
  auto body = [&](Tensor from, Tensor to) {
    broadcastBoth(from, to);
    return withDerivative(
        from, [&] { return neighbour(from, to); },
        [&](Tensor) { return convert(notEqual(from, to), from.dtype()); });
  };
  return pointwise(ctx, Promotion::Common, body, self, other);
}

/// x * 2^exponent for a whole exponent, in three factors that each stay finite.
Tensor scaleByPowerOfTwo(Tensor x, Tensor exponent) {
  int64_t most = x.dtype() == DType::F64 ? 3000 : 360;
  exponent = minimum(maximum(exponent, -most), most);
  Tensor third = trunc(exponent / 3);
  Tensor factor = special(Special::Exp2, third);
  return x * factor * factor * special(Special::Exp2, exponent - 2 * third);
}

Tensor loadExponent(OpContext &ctx, Tensor self, Tensor other) {
  DType result = ctx.defaultFloat();
  Tensor x = widen(convert(self, result));
  Tensor exponent = convert(other, x.dtype());
  return convert(
      isFloat(other.dtype()) ? x * prim::pow(2, exponent) : scaleByPowerOfTwo(x, exponent), result);
}

std::pair<Tensor, Tensor> splitExponent(Tensor self) {
  Tensor x = widenFloat(self);
  Tensor exponent = select(isFinite(x) & notEqual(x, 0), special(Special::Logb, detach(x)) + 1, 0);
  return {convert(scaleByPowerOfTwo(x, -exponent), self.dtype()), convert(exponent, DType::I32)};
}

DType integerOfWidth(DType dtype) {
  constexpr std::array integers = {DType::U8, DType::I16, DType::I32, DType::I64};
  return integers.at(llvm::Log2_64(byteWidth(dtype)));
}

/// The ones of part `index` of an integer, and the lowest of them, as an i64 holds them.
std::pair<int64_t, int64_t> bitsOfPart(int64_t index, DType part) {
  uint64_t bits = 8 * byteWidth(part);
  return {llvm::maskTrailingOnes<uint64_t>(bits) << (bits * index), uint64_t{1} << (bits * index)};
}

/// Each integer as several narrower ones along the last axis, its lowest bits first.
Tensor splitIntegers(Tensor x, DType part) {
  Tensor wide = unsqueeze(convert(x, DType::I64), x.rank());
  Tensors parts;
  for (int64_t index : llvm::seq<int64_t>(byteWidth(x.dtype()) / byteWidth(part))) {
    auto [ones, unit] = bitsOfPart(index, part);
    parts.push_back(convert((wide & ones) / unit, part));
  }
  return mergeAxes(concat(parts, x.rank()), x.rank() - 1, x.rank() + 1);
}

Tensor joinIntegers(Tensor x, DType whole) {
  int64_t count = byteWidth(whole) / byteWidth(x.dtype());
  Expr size = floorDiv(x.size(-1), count);
  require(ensureEqual(x.builder(), size * count, x.size(-1)), "the last size, ", x.size(-1),
          ", must be a multiple of ", count);
  Tensor joined;
  for (int64_t index : llvm::seq(count)) {
    auto [ones, unit] = bitsOfPart(index, x.dtype());
    Tensor part = (convert(slice(x, x.rank() - 1, index, size, count), DType::I64) * unit) & ones;
    joined = joined ? joined | part : part;
  }
  return convert(joined, whole);
}

Tensor reinterpret(OpContext &ctx, Tensor self, DType dtype) {
  ctx.reinterprets();
  if (dtype == self.dtype())
    return self;
  Tensor x = self.dtype() == DType::Bool ? convert(self, DType::U8) : detach(self);
  if (byteWidth(dtype) != byteWidth(x.dtype())) {
    requireRankAtLeast("for another width, the input", x, 1);
    auto change = byteWidth(dtype) < byteWidth(x.dtype()) ? splitIntegers : joinIntegers;
    x = change(bitcast(x, integerOfWidth(x.dtype())), integerOfWidth(dtype));
  }
  return dtype == DType::Bool ? isNonzero(bitcast(x, DType::U8)) : bitcast(x, dtype);
}

} // namespace

void addFloatParts(OpTable &ops) {
  addUnary(ops, {"signbit"}, Promotion::ToBool, signBit);
  addBinary(ops, {"copysign.Tensor", "copysign.Scalar"}, Promotion::ToFloat, copySign);
  ops.add("aten::nextafter(Tensor self, Tensor other) -> Tensor", nextAfter);
  ops.add("aten::ldexp.Tensor(Tensor self, Tensor other) -> Tensor", loadExponent);
  ops.add("aten::ldexp_(Tensor(a!) self, Tensor other) -> Tensor(a!)", loadExponent);
  ops.add("aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)", splitExponent);
  ops.add("aten::view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)", reinterpret);
}

} // namespace tcc::ops
