#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tcc {

/// An element type. The numbers are stored in objects and shown by the C API, so they never change.
enum class DType : uint8_t {
  Bool = 0,
  U8 = 1,
  I8 = 2,
  I16 = 3,
  I32 = 4,
  I64 = 5,
  F16 = 6,
  BF16 = 7,
  F32 = 8,
  F64 = 9,
  /// PyTorch's float8_e4m3fn, which has no infinity, and float8_e5m2.
  F8E4M3 = 10,
  F8E5M2 = 11,
};

constexpr bool isFloat(DType type) { return type >= DType::F16; }
constexpr bool isFloat8(DType type) { return type == DType::F8E4M3 || type == DType::F8E5M2; }
constexpr bool isInteger(DType type) { return type != DType::Bool && !isFloat(type); }
constexpr bool isUnsigned(DType type) { return type == DType::Bool || type == DType::U8; }

/// The type that arithmetic on `type` is carried out in: never a float narrower than f32.
constexpr DType computeType(DType type) {
  return isFloat(type) && type != DType::F64 ? DType::F32 : type;
}

/// Bytes per element in memory. A bool takes one.
int64_t byteWidth(DType type);
/// Of a float type: its largest finite value, and the bits of its significand with the leading one.
double largestFinite(DType type);
int significantBits(DType type);

/// The spelling in IR and messages: "bool", "u8", "i64", "bf16".
std::string_view nameOf(DType type);
std::optional<DType> dtypeNamed(std::string_view name);

} // namespace tcc
