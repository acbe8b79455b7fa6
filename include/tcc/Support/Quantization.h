// How a quantized weight lies in memory. The loader writes this, and kernels read it.
//
// Each 32 neighbours in a row form a group, whose elements are signed integers times one bf16
// scale. The integers of all rows come first, and then the scales. With 4 bits, byte b of a group
// has element b in its low half, and element b + 16 in its high half.
#pragma once

#include <cstdint>

namespace tcc {

struct QuantizedMatrix {
  static constexpr int64_t groupSize = 32, scaleBytes = 2;

  /// 4 or 8, or 0 for a tensor that is not quantized.
  int64_t bits = 0;
  /// A row has the weights of one output.
  int64_t rows = 0, columns = 0;
  /// The model and its files have it as [columns, rows].
  bool isTransposed = false;

  int64_t groupsPerRow() const { return columns / groupSize; }
  int64_t groupBytes() const { return groupSize * bits / 8; }
  int64_t rowBytes() const { return groupsPerRow() * groupBytes(); }
  int64_t scalesOffset() const { return rows * rowBytes(); }
  int64_t bytes() const { return scalesOffset() + rows * groupsPerRow() * scaleBytes; }
};

} // namespace tcc
