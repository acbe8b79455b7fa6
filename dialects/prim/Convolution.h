// Builds prim.convolution, and describes it to the dialects below.
#pragma once

#include "prim/Tensor.h"

#include <array>

namespace tcc::prim {

/// How the weight moves over the input. Each list has an entry for each spatial dimension.
struct ConvolutionWindow {
  llvm::SmallVector<int64_t, 4> strides, padding, dilations;

  /// How many elements of the input a weight of `size` spans.
  Expr span(int64_t dimension, const Expr &size) const {
    return (size - 1) * dilations[dimension] + 1;
  }
  Expr outputSize(int64_t dimension, const Expr &input, const Expr &weight) const {
    return floorDiv(input + 2 * padding[dimension] - span(dimension, weight), strides[dimension]) +
           1;
  }
};

/// The transposition that moves dimension 1 to the end, or else the one that changes nothing.
llvm::SmallVector<int64_t> storageOrder(int64_t rank, bool channelsLast);

/// See prim.convolution. The operands and `sizes`, the result's, have their channels in dimension
/// 1. The target may change that later.
Tensor convolve(ConvolutionRole yields, Tensor first, Tensor second, ShapeRef sizes,
                const ConvolutionWindow &window);

/// What `op`, which has its channels second, yields when it is computed with them last.
Tensor withChannelsLast(Builder &b, ConvolutionOp op);

/// The input's, the weight's and the output's, from the operands' and the result's.
template <typename T>
std::array<T, 3> byRole(ConvolutionRole yields, const T &first, const T &second, const T &result) {
  if (yields == ConvolutionRole::Input)
    return {result, first, second};
  if (yields == ConvolutionRole::Weight)
    return {first, result, second};
  return {first, second, result};
}

/// The sizes of the input, the weight and the output, with the channels in dimension 1.
std::array<Shape, 3> sizesByRole(ConvolutionOp op);

inline Expr convolutionFlops(ShapeRef weight, ShapeRef output) {
  return 2 * product(output) * product(weight.drop_front());
}

} // namespace tcc::prim
