// The common functions of f32 are vectors of polynomials, and all others are calls of the C
// library. MLIR's own polynomials err by up to 4.6 units in the last place, lose subnormals, and
// need FMA. The coefficients here are minimax fits. docs/cpu.md states the accuracy, which a test
// holds.
#include "Math.h"

#include "Emit/NarrowFloat.h"
#include "tcc/Support/Error.h"

#include <numbers>

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace tcc::cpu {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// The first part has few bits, so its product with an exponent is exact.
constexpr double ln2High = 0.693359375, ln2Low = std::numbers::ln2 - ln2High;

/// A NaN stays.
Lanes atMost(Lanes x, double most) { return select(x > most, most, x); }
Lanes atLeast(Lanes x, double least) { return select(x < least, least, x); }

Lanes withSignOf(Lanes magnitude, Lanes x) { return magnitude.apply<math::CopySignOp>(x); }

class Functions {
public:
  explicit Functions(const Isa &isa) : isa(isa) {}

  Lanes exp(Lanes x) const {
    constexpr double underflows = -104;
    return scale(reduce(atMost(atLeast(x, underflows), 89)), x < underflows);
  }

  Lanes expUpToOne(Lanes x) const {
    constexpr double isSubnormal = -86.9;
    Power power = reduce(atLeast(x, isSubnormal));
    Lanes factor = select(x < isSubnormal, 0, twoTo(power.exponent));
    return fma(factor, power.excess, factor);
  }

  Lanes exp2(Lanes x) const {
    constexpr double underflows = -151;
    Lanes bounded = atMost(atLeast(x, underflows), 129), shifted = bounded + rounder;
    return scale(reduced(shifted, (bounded - (shifted - rounder)) * std::numbers::ln2),
                 x < underflows);
  }

  Lanes expm1(Lanes x) const {
    constexpr double hidesOne = 18;
    Lanes small = moderateExpm1(atMost(atLeast(x, -hidesOne), hidesOne));
    return withSignOf(select(x > hidesOne, exp(x), small), x);
  }

  Lanes tanh(Lanes x) const {
    Lanes excess = moderateExpm1(atMost(abs(x), 10) * 2);
    return withSignOf(excess / (excess + 2), x);
  }

  Lanes erf(Lanes x) const {
    // The logarithm of 1 - erf, over x.
    Lanes size = atMost(abs(x), 4);
    Lanes slope =
        polynomial(size, {-1.12837923, -0.636619389, -0.102777816, 0.0191530138, 0.000160482392,
                          -0.00166710827, 0.000632878742, -0.000117652489, 9.25747008e-06});
    return withSignOf(moderateExpm1(size * slope), x);
  }

  Lanes log(Lanes x) const {
    constexpr uint32_t rootOfHalf = 0x3f3504f3;
    Lanes isSubnormal = x < 0x1p-126;
    Lanes offset = select(isSubnormal, x * 0x1p23, x).bits() - rootOfHalf;
    Lanes whole = offset.apply<arith::ShRSIOp>(23).to<arith::SIToFPOp>(x.element());
    Lanes exponent = select(isSubnormal, whole - 23, whole);
    // log(1 + f) is 2 atanh(s), arranged so that its large terms are exact.
    Lanes f = ((offset & 0x7fffff) + rootOfHalf).asFloat() - 1, s = f / (f + 2), z = s * s;
    Lanes half = f * f * 0.5, series = polynomial(z, {2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9}) * z;
    Lanes small = fma(s, half + series, exponent * ln2Low);
    Lanes result = fma(exponent, x.like(ln2High), f - (half - small));
    result = select(x < infinity, result, x);
    result = select(x < 0, std::numeric_limits<double>::quiet_NaN(), result);
    return select(x.equals(0), -infinity, result);
  }

  Lanes log1p(Lanes x) const {
    // The quotient makes up for the rounding of the sum.
    Lanes sum = x + 1, result = log(sum) * (x / (sum - 1));
    return select(sum.equals(1) | sum.equals(infinity), x, result);
  }

private:
  /// Adding it rounds to an integer, and leaves that in the low bits.
  static constexpr double rounder = 0x1.8p23;

  /// A power of e, as 2^exponent * (1 + excess).
  struct Power {
    Lanes exponent, excess;
  };

  Lanes fma(Lanes x, Lanes y, Lanes z) const { return multiplyAdd(isa, x, y, z); }

  /// The constant comes first. The higher terms go in pairs, which halves the chain of waits.
  Lanes polynomial(Lanes x, ArrayRef<double> coefficients) const {
    auto pairAt = [&](size_t k) {
      return k + 1 < coefficients.size()
                 ? fma(x.like(coefficients[k + 1]), x, x.like(coefficients[k]))
                 : x.like(coefficients[k]);
    };
    size_t k = (coefficients.size() - 2) | 1;
    Lanes square = x * x, sum = pairAt(k);
    while (k > 1)
      sum = fma(sum, square, pairAt(k -= 2));
    return fma(sum, x, x.like(coefficients.front()));
  }

  Power reduced(Lanes shifted, Lanes rest) const {
    Lanes higher =
        polynomial(rest, {0.49999997, 0.166665435, 0.0416672006, 0.00836653821, 0.00138825178});
    return {shifted.bits() - shifted.like(rounder).bits(), fma(rest * rest, higher, rest)};
  }

  Power reduce(Lanes x) const {
    Lanes shifted = fma(x, x.like(std::numbers::log2e), x.like(rounder)), whole = shifted - rounder;
    return reduced(shifted, fma(whole, x.like(-ln2Low), fma(whole, x.like(-ln2High), x)));
  }

  static Lanes twoTo(Lanes exponent) { return ((exponent + 127) << 23).asFloat(); }

  /// Two factors reach the subnormals and infinity. An underflow is slow on some processors, and
  /// masked scores would cause many, so those results come from a zero.
  static Lanes scale(const Power &power, Lanes isZero) {
    Lanes half = power.exponent.apply<arith::ShRSIOp>(1);
    return (power.excess + 1) * twoTo(half) * select(isZero, 0, twoTo(power.exponent - half));
  }

  Lanes moderateExpm1(Lanes x) const {
    Power power = reduce(x);
    Lanes factor = twoTo(power.exponent);
    return fma(factor, power.excess, factor - 1);
  }

  const Isa &isa;
};

} // namespace

Lanes multiplyAdd(const Isa &isa, Lanes x, Lanes y, Lanes z) {
  return isa.isModern ? x.apply<math::FmaOp>(y, z) : x * y + z;
}

Lanes larger(Lanes x, Lanes y) { return select(y.isNan(), y, select(y > x, y, x)); }

Lanes softmaxWeight(const Isa &isa, Lanes difference) {
  return Functions(isa).expUpToOne(difference);
}

Lanes foldLanes(Lanes x, function_ref<Lanes(Lanes, Lanes)> combine) {
  ImplicitLocOpBuilder &b = x.builder();
  while (x.count() > 1) {
    int64_t half = x.count() / 2;
    auto from = [&](int64_t first) -> Lanes {
      if (half == 1)
        return {b, vector::ExtractOp::create(b, x, first)};
      return {b,
              vector::ShuffleOp::create(b, x, x, llvm::to_vector(llvm::seq(first, first + half)))};
    };
    Lanes low = from(0);
    x = combine(low, from(half));
  }
  return x;
}

Type computeTypeOf(Type element) {
  return element.isF64() ? element : Float32Type::get(element.getContext());
}

Lanes widen(const Isa &isa, Lanes bits, Type element) {
  ImplicitLocOpBuilder &b = bits.builder();
  if (element == computeTypeOf(element))
    return bits;
  if (element.isF16() && isa.isModern)
    return bits.to<arith::BitcastOp>(element).to<arith::ExtFOp>(b.getF32Type());
  Lanes word = bits.to<arith::ExtUIOp>(b.getI32Type());
  return element.isBF16() ? (word << 16).asFloat() : emit::NarrowFloat(element).decode(word);
}

Lanes narrow(const Isa &isa, Lanes x, Type element) {
  if (element == computeTypeOf(element))
    return x;
  if (element.isF16() && isa.isModern)
    return x.to<arith::TruncFOp>(element).to<arith::BitcastOp>(inRegisters(element));
  if (!element.isBF16())
    return emit::NarrowFloat(element).encode(x).to<arith::TruncIOp>(inRegisters(element));
  Lanes bits = x.bits(), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return select(x.isNan(), 0x7fc0, rounded).to<arith::TruncIOp>(inRegisters(element));
}

std::optional<Lanes> computeFunction(Worker &worker, Operation *op, ArrayRef<Lanes> operands) {
  auto special = dyn_cast<prim::ScalarSpecialOp>(op);
  if (!special && !isa<math::MathDialect>(op->getDialect()))
    return std::nullopt;
  StringRef name =
      special ? stringifySpecialFunction(special.getFunction()) : op->getName().stripDialect();
  Lanes x = operands.front();
  bool isSingle = x.element().isF32();
  using Function = Lanes (Functions::*)(Lanes) const;
  static constexpr std::pair<StringLiteral, Function> polynomials[] = {
      {"erf", &Functions::erf},     {"exp", &Functions::exp}, {"exp2", &Functions::exp2},
      {"expm1", &Functions::expm1}, {"log", &Functions::log}, {"log1p", &Functions::log1p},
      {"tanh", &Functions::tanh}};
  for (auto [known, function] : polynomials)
    if (isSingle && name == known)
      return (Functions(worker.isa).*function)(x);
  if (name == "copysign")
    return withSignOf(x, operands[1]);
  if (llvm::is_contained({"absf", "ceil", "floor", "fma", "roundeven", "rsqrt", "sqrt", "trunc"},
                         name))
    return std::nullopt;
  // lib/Runtime/Cpu/SpecialFunctions.cpp has those that the C library lacks.
  if (llvm::is_contained({"cospi", "erfcx", "erfinv", "i0", "i1", "lgamma", "ndtri", "sinpi"},
                         name)) {
    Lanes result = worker.call(("tcc_math_" + name).str(),
                               isSingle ? x.to<arith::ExtFOp>(worker.b.getF64Type()) : x);
    return isSingle ? result.to<arith::TruncFOp>(x.element()) : result;
  }
  return worker.call(concatenate(name == "powf" ? "pow" : name.str(), isSingle ? "f" : ""),
                     operands);
}

} // namespace tcc::cpu
