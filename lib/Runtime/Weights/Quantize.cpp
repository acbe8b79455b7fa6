#include "Quantize.h"

#include "Cpu/Processor.h"
#include "Cpu/ThreadPool.h"
#include "tcc/Support/Convert.h"
#include "tcc/Support/Error.h"

#include <array>
#include <bit>
#include <cmath>
#include <span>

namespace tcc::runtime {
namespace {

constexpr int64_t groupSize = QuantizedMatrix::groupSize;
using Group = std::array<float, groupSize>;

/// Gives `visit` each group with its number, on several threads.
template <typename Visit>
void forEachGroup(const QuantizedMatrix &matrix, const TensorView &weight, Visit visit) {
  constexpr int64_t rowsPerTask = 16, cyclesPerElement = 8;
  TensorLayout whole = weight.layout;
  if (matrix.isTransposed)
    std::swap(whole.strides[0], whole.strides[1]);
  auto work = [&](int64_t begin, int64_t end, int) {
    std::string scratch;
    for (int64_t first = begin * rowsPerTask; first < end * rowsPerTask; first += rowsPerTask) {
      TensorView rows{whole, weight.storage};
      rows.layout.sizes = {std::min(rowsPerTask, matrix.rows - first), matrix.columns};
      rows.layout.offset += first * whole.strides[0];
      std::string_view floats = denseAs(DType::F32, rows, scratch);
      for (int64_t number = first * matrix.groupsPerRow(); !floats.empty(); ++number) {
        Group group;
        std::memcpy(group.data(), floats.data(), sizeof group);
        floats.remove_prefix(sizeof group);
        visit(group, number);
      }
    }
  };
  ThreadPool::shared()->run((matrix.rows + rowsPerTask - 1) / rowsPerTask,
                            rowsPerTask * matrix.columns * cyclesPerElement, chooseThreads(0),
                            std::ref(work));
}

float roundToBf16(float x) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(x) + 0x8000) & 0xffff0000);
}

/// Whole numbers that stand for a group when they are multiplied by `scale`.
struct Fit {
  Fit(const Group &group, float wanted, float limit) : scale(roundToBf16(wanted)) {
    // Adding this leaves no fraction, and unlike std::nearbyint takes one instruction anywhere.
    constexpr float rounder = 0x1.8p23F;
    float inverse = std::isnormal(scale) ? 1 / scale : 0;
    for (int64_t i = 0; i < groupSize; ++i)
      integers[i] = std::min(std::max(group[i] * inverse, -limit), limit - 1) + rounder - rounder;
    Group errors;
    for (int64_t i = 0; i < groupSize; ++i)
      errors[i] = (integers[i] * scale - group[i]) * (integers[i] * scale - group[i]);
    for (int64_t half = groupSize / 2; half > 0; half /= 2)
      for (int64_t i = 0; i < half; ++i)
        errors[i] += errors[i + half];
    squaredError = errors[0];
  }

  float scale, squaredError;
  Group integers;
};

/// The largest element goes to the negative end, which has one more integer. With 4 bits it often
/// pays to clip that element, or to stop short of the end.
Fit fit(const Group &group, int64_t bits) {
  auto [least, most] = std::ranges::minmax(group);
  float largest = -least > most ? least : most, limit = bits == 4 ? 8 : 128;
  Fit best(group, -largest / (bits == 4 ? limit : limit - 1), limit);
  if (bits == 4)
    for (float steps : {7.0F, 7.5F, 8.5F, 9.0F})
      if (Fit other(group, -largest / steps, limit); other.squaredError < best.squaredError)
        best = other;
  return best;
}

} // namespace

void requireQuantizable(const QuantizedMatrix &matrix, const TensorView &weight) {
  std::vector<int64_t> shape = {matrix.rows, matrix.columns};
  if (matrix.isTransposed)
    std::swap(shape[0], shape[1]);
  require(weight.layout.sizes == shape, "it has shape ", formatShape(weight.layout.sizes),
          " there and ", formatShape(shape), " in the model");
  require(isFloat(weight.layout.dtype) && !isFloat8(weight.layout.dtype), "it is ",
          nameOf(weight.layout.dtype), " there, and --quantize needs the weight in floats");
  std::atomic<bool> isFinite = true;
  forEachGroup(matrix, weight, [&](const Group &group, int64_t) {
    if (!std::ranges::all_of(group, [](float x) { return std::isfinite(x); }))
      isFinite = false;
  });
  require(isFinite, "it holds an infinity or a NaN, which cannot be quantized");
}

std::string quantize(const QuantizedMatrix &matrix, const TensorView &weight) {
  std::string bytes(matrix.bytes(), '\0');
  forEachGroup(matrix, weight, [&](const Group &group, int64_t number) {
    Fit best = fit(group, matrix.bits);
    auto integer = [&](int64_t i) { return static_cast<int>(best.integers[i]); };
    char *to = &bytes[number * matrix.groupBytes()];
    for (int64_t i = 0; i < matrix.groupBytes(); ++i)
      to[i] = static_cast<char>(
          matrix.bits == 8 ? integer(i) : (integer(i) & 15) + 16 * integer(i + groupSize / 2));
    auto scale = static_cast<uint16_t>(std::bit_cast<uint32_t>(best.scale) >> 16);
    std::memcpy(&bytes[matrix.scalesOffset() + number * QuantizedMatrix::scaleBytes], &scale,
                sizeof scale);
  });
  return bytes;
}

} // namespace tcc::runtime
