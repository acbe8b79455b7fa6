#include "Numerics.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfenv>
#include <cmath>

namespace tcc::sim {
namespace {

constexpr int kF64Mantissa = 52;
constexpr int kF64Bias = 1023;

struct Fields {
  int exponent;
  int mantissa;
};

Fields fieldsOf(Format format) {
  constexpr std::array<Fields, 3> fields{{{5, 10}, {8, 7}, {8, 23}}};
  return fields[static_cast<size_t>(format)];
}

/// `rounded` plus `error` is the exact value.
double roundToOdd(double rounded, double error) {
  auto bits = std::bit_cast<uint64_t>(rounded);
  if (error == 0 || (bits & 1) != 0)
    return rounded;
  return std::bit_cast<double>((error > 0) == (rounded > 0) ? bits + 1 : bits - 1);
}

double sumToOdd(double a, double b, Rounding rounding) {
  double sum = a + b;
  if (!std::isfinite(sum))
    return sum;
  if (sum == 0) // Terms that cancel give -0 only when rounding down.
    return rounding == Rounding::Down ? -(-a - b) : sum;
  double partOfB = sum - a;
  return roundToOdd(sum, (a - (sum - partOfB)) + (b - partOfB));
}

class RoundingScope {
public:
  explicit RoundingScope(Rounding rounding) {
    constexpr std::array modes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    std::fesetround(modes[static_cast<size_t>(rounding)]);
  }
  RoundingScope(const RoundingScope &) = delete;
  RoundingScope &operator=(const RoundingScope &) = delete;
  ~RoundingScope() { std::fesetround(previous); }

private:
  int previous = std::fegetround();
};

} // namespace

uint32_t narrow(double value, Format format, Rounding rounding) {
  auto [exponentBits, mantissaBits] = fieldsOf(format);
  uint32_t signBit = 1U << (exponentBits + mantissaBits);
  uint32_t infinity = signBit - (1U << mantissaBits);
  if (std::isnan(value))
    return signBit - 1;
  bool negative = std::signbit(value);
  uint32_t sign = negative ? signBit : 0;
  if (std::isinf(value))
    return sign | infinity;

  auto bits = std::bit_cast<uint64_t>(std::fabs(value));
  int exponent = static_cast<int>(bits >> kF64Mantissa);
  uint64_t significand = bits & ((1ULL << kF64Mantissa) - 1);
  if (exponent != 0)
    significand |= 1ULL << kF64Mantissa;
  exponent += (1 << (exponentBits - 1)) - 1 - kF64Bias;
  int dropped = std::min(kF64Mantissa - mantissaBits + std::max(1 - exponent, 0), 63);
  uint64_t kept = significand >> dropped;
  uint64_t rest = significand - (kept << dropped);

  bool nearest = rounding == Rounding::Nearest;
  bool outward = rounding == (negative ? Rounding::Down : Rounding::Up);
  bool increment = nearest ? rest + (kept & 1) > 1ULL << (dropped - 1) : outward && rest != 0;
  // The leading bit of `kept`, and any carry out of it, add to the exponent field.
  uint64_t magnitude =
      (static_cast<uint64_t>(std::max(exponent, 1) - 1) << mantissaBits) + kept + increment;
  if (magnitude >= infinity)
    return sign | (nearest || outward ? infinity : infinity - 1);
  return sign | static_cast<uint32_t>(magnitude);
}

float widenFloat8(uint32_t bits, uint32_t isE5M2) {
  if (isE5M2)
    return widenF16(bits << 8);
  float magnitude = (bits & 0x7f) == 0x7f ? NAN : widenF16((bits & 0x7f) << 7) * 256;
  return bits & 0x80 ? -magnitude : magnitude;
}

// A search among the values, which shares no reasoning with the compiler's own rounding.
uint32_t narrowToFloat8(float value, uint32_t isE5M2) {
  if (std::isnan(value))
    return 0x7f;
  uint32_t largest = isE5M2 ? 0x7b : 0x7e, below = 0;
  float magnitude = std::fabs(value);
  for (uint32_t step = 64; step != 0; step /= 2)
    if (below + step <= largest && widenFloat8(below + step, isE5M2) <= magnitude)
      below += step;
  if (below < largest) {
    float middle = (widenFloat8(below, isE5M2) + widenFloat8(below + 1, isE5M2)) / 2;
    below += magnitude > middle || (magnitude == middle && below % 2 != 0);
  }
  return below | (std::signbit(value) ? 0x80 : 0);
}

double computeForNarrowing(Operation operation, double a, double b, double c, Rounding rounding) {
  switch (operation) {
  case Operation::Add:
    return sumToOdd(a, b, rounding);
  case Operation::Multiply:
    return a * b;
  case Operation::MultiplyAdd:
    return sumToOdd(a * b, c, rounding);
  case Operation::Divide:
    return a / b;
  case Operation::SquareRoot:
    break;
  }
  return std::sqrt(a);
}

double computeF64(Operation operation, double a, double b, double c, Rounding rounding) {
#pragma STDC FENV_ACCESS ON
  RoundingScope scope(rounding);
  switch (operation) {
  case Operation::Add:
    return a + b;
  case Operation::Multiply:
    return a * b;
  case Operation::MultiplyAdd:
    return std::fma(a, b, c);
  case Operation::Divide:
    return a / b;
  case Operation::SquareRoot:
    break;
  }
  return std::sqrt(a);
}

namespace {

/// Two exactly representable terms whose sum is the integer.
std::array<double, 2> splitInteger(uint64_t bits, bool isSigned) {
  double high = isSigned ? static_cast<double>(static_cast<int32_t>(bits >> 32))
                         : static_cast<double>(static_cast<uint32_t>(bits >> 32));
  return {high * 0x1p32, static_cast<double>(static_cast<uint32_t>(bits))};
}

} // namespace

double integerForNarrowing(uint64_t bits, uint32_t isSigned) {
  auto [high, low] = splitInteger(bits, isSigned != 0);
  return sumToOdd(high, low, Rounding::Nearest);
}

double integerToF64(uint64_t bits, uint32_t isSigned, Rounding rounding) {
  auto [high, low] = splitInteger(bits, isSigned != 0);
  return computeF64(Operation::Add, high, low, 0, rounding);
}

} // namespace tcc::sim
