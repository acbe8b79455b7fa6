#pragma once

#include <array>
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

/// In the order in which PyTorch promotes them.
enum class DTypeKind : uint8_t { Bool, Integer, Float };

struct DTypeDescription {
  std::string_view name;
  DTypeKind kind;
  int64_t bytes;
  bool isSigned = true;
  double largest = 0;
  int significantBits = 0;
};

/// By the type's number, whose order means nothing else.
inline constexpr std::array<DTypeDescription, 12> dtypes = {{
    {"bool", DTypeKind::Bool, 1, false},
    {"u8", DTypeKind::Integer, 1, false},
    {"i8", DTypeKind::Integer, 1},
    {"i16", DTypeKind::Integer, 2},
    {"i32", DTypeKind::Integer, 4},
    {"i64", DTypeKind::Integer, 8},
    {"f16", DTypeKind::Float, 2, true, 65504, 11},
    {"bf16", DTypeKind::Float, 2, true, 0x1.fep127, 8},
    {"f32", DTypeKind::Float, 4, true, 0x1.fffffep127, 24},
    {"f64", DTypeKind::Float, 8, true, 0x1.fffffffffffffp1023, 53},
    {"f8e4m3", DTypeKind::Float, 1, true, 448, 4},
    {"f8e5m2", DTypeKind::Float, 1, true, 57344, 3},
}};

constexpr const DTypeDescription &descriptionOf(DType type) {
  return dtypes.at(static_cast<size_t>(type));
}

/// Bytes per element in memory. A bool takes one.
constexpr int64_t byteWidth(DType type) { return descriptionOf(type).bytes; }
constexpr DTypeKind kindOf(DType type) { return descriptionOf(type).kind; }
constexpr bool isFloat(DType type) { return kindOf(type) == DTypeKind::Float; }
constexpr bool isFloat8(DType type) { return isFloat(type) && byteWidth(type) == 1; }
constexpr bool isInteger(DType type) { return kindOf(type) == DTypeKind::Integer; }
constexpr bool isUnsigned(DType type) { return !descriptionOf(type).isSigned; }

/// The type that arithmetic on `type` is carried out in: never a float narrower than f32.
constexpr DType computeType(DType type) {
  return isFloat(type) && type != DType::F64 ? DType::F32 : type;
}

/// Of a float type: its largest finite value, and the bits of its significand with the leading one.
constexpr double largestFinite(DType type) { return descriptionOf(type).largest; }
constexpr int significantBits(DType type) { return descriptionOf(type).significantBits; }

/// The spelling in IR and messages: "bool", "u8", "i64", "bf16".
constexpr std::string_view nameOf(DType type) { return descriptionOf(type).name; }
std::optional<DType> dtypeNamed(std::string_view name);

} // namespace tcc
