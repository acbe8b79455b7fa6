#include "tcc/Support/Convert.h"

#include "tcc/Support/Error.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace tcc {
namespace {

/// A 16-bit float. Going straight from double avoids the double rounding of a stop at f32.
template <int FractionBits> struct Float16 {
  static constexpr int bias = (1 << (14 - FractionBits)) - 1;
  static constexpr uint64_t one = uint64_t{1} << FractionBits;
  static constexpr uint64_t infinity = (2 * bias + 1) * one;
  static constexpr int doubleBias = 1023, doubleFractionBits = 52;

  uint16_t bits;

  Float16() = default;

  explicit Float16(double value) : bits(std::signbit(value) ? 0x8000 : 0) {
    if (std::isnan(value)) {
      bits |= infinity | (one / 2);
      return;
    }
    auto wide = std::bit_cast<uint64_t>(std::fabs(value));
    int exponent = static_cast<int>(wide >> doubleFractionBits) - doubleBias + bias;
    uint64_t leadingOne = uint64_t{1} << doubleFractionBits;
    uint64_t significand = (wide & (leadingOne - 1)) | leadingOne;
    // Below the least normal exponent, the significand loses one more bit per step.
    int dropped = std::min(doubleFractionBits - FractionBits + std::max(1 - exponent, 0), 63);
    uint64_t nearlyHalf = (uint64_t{1} << (dropped - 1)) - 1;
    uint64_t rounded = (significand + nearlyHalf + ((significand >> dropped) & 1)) >> dropped;
    // The leading one, and any carry from rounding, add to the exponent field.
    bits |= std::min(std::max(exponent - 1, 0) * one + rounded, infinity);
  }

  explicit operator double() const {
    uint64_t magnitude = bits & 0x7fff, exponent = magnitude / one, fraction = magnitude % one;
    auto unit = std::bit_cast<double>(
        (std::max<uint64_t>(exponent, 1) + doubleBias - bias - FractionBits) << doubleFractionBits);
    double value = static_cast<double>(exponent ? one + fraction : fraction) * unit;
    if (magnitude >= infinity)
      value = fraction ? std::numeric_limits<double>::quiet_NaN() : HUGE_VAL;
    return bits & 0x8000 ? -value : value;
  }
};

/// As PyTorch casts it, from f32: e4m3 saturates, and e5m2 overflows to infinity.
template <int FractionBits> struct Float8 {
  static constexpr bool hasInfinity = FractionBits == 2;
  static constexpr int leastExponent = 2 - (1 << (6 - FractionBits)), one = 1 << FractionBits;
  static constexpr int sign = 0x80, nan = 0x7f, most = hasInfinity ? 0x7c : 0x7e;

  uint8_t bits;

  Float8() = default;

  explicit Float8(double value) : bits(std::signbit(value) ? sign : 0) {
    float magnitude = std::min(std::fabs(static_cast<float>(value)), 0x1p17F);
    if (std::isnan(value)) {
      bits |= nan;
      return;
    }
    int exponent = std::max(std::ilogb(magnitude), leastExponent);
    auto steps = static_cast<int>(std::nearbyint(std::ldexp(magnitude, FractionBits - exponent)));
    bits |= std::min((exponent - leastExponent) * one + steps, most);
  }

  explicit operator double() const {
    int magnitude = bits & ~sign, field = magnitude / one;
    double value = std::ldexp(magnitude % one + (field ? one : 0),
                              std::max(field - 1, 0) + leastExponent - FractionBits);
    if (magnitude > most)
      value = std::numeric_limits<double>::quiet_NaN();
    else if (hasInfinity && magnitude == most)
      value = HUGE_VAL;
    return bits & sign ? -value : value;
  }
};

/// A bool as stored, where any byte may turn up.
struct BoolByte {
  uint8_t byte;
  BoolByte() = default;
  explicit BoolByte(int64_t value) : byte(value != 0) {}
  explicit operator int64_t() const { return byte != 0; }
};

template <typename T>
constexpr bool isExactType = std::is_integral_v<T> || std::is_same_v<T, BoolByte>;

/// Calls `body` with a value of the C++ type that stores `type`.
template <typename Body> void withType(DType type, Body body) {
  switch (type) {
  case DType::Bool:
    return body(BoolByte{});
  case DType::U8:
    return body(uint8_t{});
  case DType::I8:
    return body(int8_t{});
  case DType::I16:
    return body(int16_t{});
  case DType::I32:
    return body(int32_t{});
  case DType::I64:
    return body(int64_t{});
  case DType::F16:
    return body(Float16<10>{});
  case DType::BF16:
    return body(Float16<7>{});
  case DType::F32:
    return body(float{});
  case DType::F64:
    return body(double{});
  case DType::F8E4M3:
    return body(Float8<3>{});
  case DType::F8E5M2:
    return body(Float8<2>{});
  }
}

[[noreturn]] void rejectValue(double value, DType to) {
  fail("its value ", value, " does not fit in ", nameOf(to));
}

template <typename To, typename From> To convert(From value, DType to) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<To, float> && std::is_same_v<From, Float16<7>>) {
    return std::bit_cast<float>(uint32_t{value.bits} << 16);
  } else if constexpr (isExactType<From>) {
    auto integer = static_cast<int64_t>(value); // NOLINT(bugprone-signed-char-misuse): i8 is signed
    if constexpr (isExactType<To>) {
      if (static_cast<int64_t>(static_cast<To>(integer)) != integer)
        rejectValue(static_cast<double>(integer), to);
      return static_cast<To>(integer);
    } else {
      return static_cast<To>(static_cast<double>(integer));
    }
  } else {
    auto real = static_cast<double>(value);
    if constexpr (isExactType<To>) {
      if (std::trunc(real) != real || std::fabs(real) >= 0x1p63)
        rejectValue(real, to);
      return convert<To>(static_cast<int64_t>(real), to);
    } else {
      return static_cast<To>(real);
    }
  }
}

using RowConverter = void (*)(char *out, const char *in, int64_t count, int64_t stride, DType to);

template <typename To, typename From>
void convertRow(char *out, const char *in, int64_t count, int64_t stride, DType to) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, in + i * stride * sizeof(From), sizeof value);
    To converted = convert<To>(value, to);
    std::memcpy(out + i * sizeof(To), &converted, sizeof converted);
  }
}

RowConverter rowConverter(DType to, DType from) {
  RowConverter converter = nullptr;
  withType(to, [&]<typename To>(To) {
    withType(from, [&]<typename From>(From) { converter = convertRow<To, From>; });
  });
  return converter;
}

/// Calls `visit(start, count, stride)` for runs of elements that make up the tensor, in order.
template <typename Visit> void forEachRow(const TensorView &tensor, Visit visit) {
  const TensorLayout &layout = tensor.layout;
  int64_t count = layout.elementCount();
  if (count == 0)
    return;
  bool isDense = layout.isDense();
  size_t outerRank = isDense ? 0 : layout.sizes.size() - 1;
  int64_t rowLength = isDense ? count : layout.sizes.back();
  for (int64_t row = 0; row < count / rowLength; ++row) {
    int64_t offset = layout.offset, rest = row;
    for (size_t dim = outerRank; dim-- > 0; rest /= layout.sizes[dim])
      offset += rest % layout.sizes[dim] * layout.strides[dim];
    visit(tensor.storage.data() + offset * byteWidth(layout.dtype), rowLength,
          isDense ? 1 : layout.strides.back());
  }
}

} // namespace

std::string_view denseAs(DType to, const TensorView &tensor, std::string &scratch) {
  const TensorLayout &layout = tensor.layout;
  int64_t count = layout.elementCount(), width = byteWidth(layout.dtype);
  if (count == 0)
    return {};
  if (layout.isDense() && to == layout.dtype)
    return tensor.storage.substr(layout.offset * width, count * width);

  RowConverter converter = rowConverter(to, layout.dtype);
  scratch.resize(TensorLayout::dense(to, {count}).denseBytes());
  char *out = scratch.data();
  forEachRow(tensor, [&](const char *in, int64_t length, int64_t stride) {
    converter(out, in, length, stride, to);
    out += length * byteWidth(to);
  });
  return scratch;
}

std::vector<double> valuesOf(const TensorView &tensor) {
  std::string scratch;
  std::string_view bytes = denseAs(DType::F64, tensor, scratch);
  std::vector<double> values(bytes.size() / sizeof(double));
  bytes.copy(reinterpret_cast<char *>(values.data()), bytes.size());
  return values;
}

void requireNoOverflow(DType to, const TensorView &tensor) {
  double largest = largestFinite(to);
  if (largestFinite(tensor.layout.dtype) <= largest)
    return;
  // Less than half a step beyond the largest value still rounds to it.
  double limit = largest + std::ldexp(1.0, std::ilogb(largest) - significantBits(to));
  withType(tensor.layout.dtype, [&]<typename From>(From value) {
    forEachRow(tensor, [&](const char *in, int64_t length, int64_t stride) {
      for (int64_t i = 0; i < length; ++i) {
        std::memcpy(&value, in + i * stride * sizeof value, sizeof value);
        if (auto real = convert<double>(value, DType::F64);
            std::fabs(real) >= limit && std::isfinite(real))
          fail("its value ", real, " overflows ", nameOf(to), ", which ends at ", largest,
               "; export the model with a wider type for it, or clamp the value");
      }
    });
  });
}

} // namespace tcc
