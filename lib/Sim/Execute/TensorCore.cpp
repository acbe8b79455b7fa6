#include "Execute/TensorCore.h"

#include "Driver/Settings.h"

#include <cstring>

namespace tcc::sim {
namespace {

template <typename T> using Tile = std::array<std::array<T, kTileRows>, kTileRows>;

/// One value from each of the four lanes that share a row.
using Quad [[gnu::vector_size(4 * sizeof(float))]] = float;

/// The 16 rows of C or D, each as its even columns and its odd ones. Registers 0 and 1 of an f32
/// accumulator are those two of the upper 8 rows, and registers 2 and 3 those of the lower.
using Sums = std::array<std::array<Quad, kTileRows>, 4>;

template <Format Element> Tile<float> widened(const Fragment &fragment) {
  auto halves = std::bit_cast<std::array<uint16_t, size_t{2} * kWarpSize>>(fragment);
  std::array<float, halves.size()> values;
  for (size_t index = 0; index < halves.size(); ++index)
    values[index] = Element == Format::F16 ? widenF16(halves[index]) : widenBF16(halves[index]);
  return std::bit_cast<Tile<float>>(values);
}

Quad everyOther(const std::array<float, kTileRows> &row, unsigned first) {
  return Quad{row[first], row[first + 2], row[first + 4], row[first + 6]};
}

Sums readSums(const MatrixStep &step, const Fragment *fragments) {
  Sums sums;
  for (size_t part = 0; part < sums.size(); ++part) {
    if (step.sums == Format::F32) {
      std::memcpy(sums[part].data(), &fragments[step.c[part]], sizeof(Fragment));
      continue;
    }
    Tile<float> tile = widened<Format::F16>(fragments[step.c[part / 2]]);
    for (unsigned row = 0; row < kTileRows; ++row)
      sums[part][row] = everyOther(tile[row], part % 2);
  }
  return sums;
}

void writeSums(const MatrixStep &step, const Sums &sums, Fragment *fragments) {
  if (step.sums == Format::F32) {
    for (size_t part = 0; part < sums.size(); ++part)
      std::memcpy(&fragments[step.d[part]], sums[part].data(), sizeof(Fragment));
    return;
  }
  for (size_t half = 0; half < 2; ++half) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) {
      auto bits = [&](size_t part) {
        return narrow(sums[part][lane / 4][lane % 4], Format::F16, Rounding::Nearest);
      };
      fragments[step.d[half]][lane] = bits(2 * half) | bits(2 * half + 1) << 16;
    }
  }
}

/// A's registers go down its 16 rows first, then along k. Each of B's holds 8 of its rows, stored
/// transposed.
template <Format Element>
void addProducts(const MatrixStep &step, const Fragment *fragments, Sums &sums) {
  for (size_t depth = 0; depth < step.tiles; ++depth) {
    Tile<float> b = widened<Element>(fragments[step.b[depth]]);
    std::array<Quad, kTileRows> evenColumns;
    std::array<Quad, kTileRows> oddColumns;
    for (unsigned k = 0; k < kTileRows; ++k) {
      evenColumns[k] = Quad{b[0][k], b[2][k], b[4][k], b[6][k]};
      oddColumns[k] = Quad{b[1][k], b[3][k], b[5][k], b[7][k]};
    }
    for (size_t half = 0; half < 2; ++half) {
      Tile<float> a = widened<Element>(fragments[step.a[2 * depth + half]]);
      for (unsigned row = 0; row < kTileRows; ++row) {
        for (unsigned k = 0; k < kTileRows; ++k) {
          sums[2 * half][row] += a[row][k] * evenColumns[k];
          sums[2 * half + 1][row] += a[row][k] * oddColumns[k];
        }
      }
    }
  }
}

} // namespace

void transposeTile(const Fragment &source, Fragment &destination) {
  auto tile = std::bit_cast<Tile<uint16_t>>(source);
  Tile<uint16_t> transposed;
  for (unsigned row = 0; row < kTileRows; ++row)
    for (unsigned column = 0; column < kTileRows; ++column)
      transposed[row][column] = tile[column][row];
  destination = std::bit_cast<Fragment>(transposed);
}

void multiplyTiles(const MatrixStep &step, Fragment *fragments) {
  Sums sums = readSums(step, fragments);
  if (step.factors == Format::F16)
    addProducts<Format::F16>(step, fragments, sums);
  else
    addProducts<Format::BF16>(step, fragments, sums);
  if (isPlanted(Planted::TensorCore))
    sums[0][0] *= kPlantedScale;
  writeSums(step, sums, fragments);
}

} // namespace tcc::sim
