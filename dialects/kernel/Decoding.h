// How the work of kernel.matvec and kernel.decode_attention is divided.
#pragma once

#include "kernel/Kernel.h"
#include "tcc/Support/Quantization.h"

namespace tcc::kernel {

struct MatvecSizes {
  explicit MatvecSizes(MatvecOp op);

  /// At unit `u`, a kernel.product is made from row `firstRow + u` of its weight.
  struct Product {
    mlir::Value weight;
    int64_t firstRow;
    /// Of the whole weight. Only its rows count, unless it is quantized.
    QuantizedMatrix matrix;
  };

  int64_t rowBytes() const { return depth * bits / 8; }

  int64_t rows, depth, units = 0;
  /// Of one element of a weight.
  int64_t bits;
  bool hasScales;
  llvm::SmallVector<Product> products;
};

/// On a GPU, a thread group takes all the products of some neighbouring units, and its members take
/// the 16-byte chunks of those rows in turn.
struct MatvecTiling : MatvecSizes {
  explicit MatvecTiling(MatvecOp op);

  static constexpr int64_t chunkBytes = 16;
  int64_t chunks() const { return rowBytes() / chunkBytes; }
  int64_t groups() const { return llvm::divideCeilSigned(units, unitsPerGroup); }

  int64_t unitsPerGroup, threadsPerGroup;
  /// How many chunks of each row a thread loads at once.
  int64_t unroll;
};

struct DecodeSizes {
  /// From those of kernel.decode_attention.
  explicit DecodeSizes(ShapeRef sizes);

  static constexpr int64_t keysPerTile = 64, threads = 256, warps = threads / 32;
  Expr teams() const { return batch * floorDiv(heads, headsPerTeam); }
  Expr tiles() const { return ceilDiv(keys, keysPerTile); }
  /// A partial result is a weighted sum of values, the largest score, the sum of weights and
  /// padding.
  int64_t floatsPerPartial() const { return valueSize + 4; }

  Expr batch, heads, keys;
  /// The heads that share their keys form one team or more.
  Expr headsPerKey;
  int64_t headsPerTeam = 1, headSize, valueSize;
};

/// The place of an element, in a layout of kernel.decode_attention.
inline Expr placeIn(ShapeRef layout, ShapeRef index) {
  Expr place = layout.front();
  for (auto [stride, coordinate] : llvm::zip_equal(layout.drop_front(), index))
    place = place + stride * coordinate;
  return place;
}

} // namespace tcc::kernel
