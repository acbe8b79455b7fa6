#include "tcc/Support/DType.h"

#include <array>

namespace tcc {
namespace {

struct Description {
  std::string_view name;
  int64_t bytes;
  double largest = 0;
  int significantBits = 0;
};

constexpr std::array<Description, 12> descriptions = {{
    {"bool", 1},
    {"u8", 1},
    {"i8", 1},
    {"i16", 2},
    {"i32", 4},
    {"i64", 8},
    {"f16", 2, 65504, 11},
    {"bf16", 2, 0x1.fep127, 8},
    {"f32", 4, 0x1.fffffep127, 24},
    {"f64", 8, 0x1.fffffffffffffp1023, 53},
    {"f8e4m3", 1, 448, 4},
    {"f8e5m2", 1, 57344, 3},
}};

} // namespace

int64_t byteWidth(DType type) { return descriptions.at(static_cast<size_t>(type)).bytes; }

double largestFinite(DType type) { return descriptions.at(static_cast<size_t>(type)).largest; }

int significantBits(DType type) {
  return descriptions.at(static_cast<size_t>(type)).significantBits;
}

std::string_view nameOf(DType type) { return descriptions.at(static_cast<size_t>(type)).name; }

std::optional<DType> dtypeNamed(std::string_view name) {
  for (size_t i = 0; i < descriptions.size(); ++i)
    if (descriptions[i].name == name)
      return static_cast<DType>(i);
  return std::nullopt;
}

} // namespace tcc
