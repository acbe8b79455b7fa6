#pragma once

#include <bit>
#include <cstdint>

/// Floating-point operations that the host has no instruction for.
///
/// An operation on a type narrower than f64 is done in f64 and then rounded by `narrow`. That
/// rounds twice, which is harmless for products, quotients and square roots. Sums could land on a
/// tie, so they are first rounded to odd: an inexact result takes the neighbour whose last bit is
/// set.
namespace tcc::sim {

enum class Rounding : uint32_t { Nearest, TowardZero, Down, Up };
enum class Format : uint32_t { F16, BF16, F32 };
enum class Operation : uint32_t { Add, Multiply, MultiplyAdd, Divide, SquareRoot };

/// The bits of `value` in `format`. Every NaN becomes the device's canonical one.
uint32_t narrow(double value, Format format, Rounding rounding);

inline float widenF16(uint32_t bits) {
  uint32_t magnitude = (bits & 0x7fff) << 13;
  float value = (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(magnitude | 0x7f800000)
                : (bits & 0x7c00) == 0    ? static_cast<float>(bits & 0x3ff) * 0x1p-24F
                                          : std::bit_cast<float>(magnitude) * 0x1p112F;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) | (bits & 0x8000) << 16);
}

inline float widenBF16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

/// e5m2 or else e4m3. Narrowing is to nearest even, and saturates, as `.satfinite` does.
float widenFloat8(uint32_t bits, uint32_t isE5M2);
uint32_t narrowToFloat8(float value, uint32_t isE5M2);

/// Applies `operation` to values of at most 32 bits, for `narrow` to finish.
double computeForNarrowing(Operation operation, double a, double b, double c, Rounding rounding);
double computeF64(Operation operation, double a, double b, double c, Rounding rounding);

double integerForNarrowing(uint64_t bits, uint32_t isSigned);
double integerToF64(uint64_t bits, uint32_t isSigned, Rounding rounding);

} // namespace tcc::sim
