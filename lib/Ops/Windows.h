// Windows that slide along the spatial axes of an image, as in pooling and im2col. An element's
// place within its window is a *tap*.
#pragma once

#include "Axes.h"

namespace tcc::ops {

/// The windows along one axis.
struct Window {
  /// Windows that PyTorch's adaptive pooling would choose.
  static Window adaptive(Tensor x, int64_t axis, const Expr &count);

  /// The i64 position at which each window starts, as a vector. Padding has negative positions.
  Tensor starts(prim::Builder &b) const;
  /// One past each window's last position, which may lie in the padding or beyond.
  Tensor ends(prim::Builder &b) const;
  /// The position of each tap, as [count, taps], and whether it holds an element of the input.
  Tensor positions(prim::Builder &b) const;
  Tensor isInside(prim::Builder &b) const;

  /// Whether one slice for each tap makes a small enough expression.
  bool isShort() const;
  /// How far the last window reaches past the end of the axis; negative if it stops before.
  Expr overhang() const;

  int64_t axis;
  Expr length, count, taps, stride;
  int64_t padding = 0, dilation = 1;
  /// The last window may reach past the padding.
  bool ceilMode = false;
  /// Window i is [floor(i * length / count), ceil((i + 1) * length / count)), and `taps` a bound.
  bool isUneven = false;
};

using Windows = llvm::SmallVector<Window, 3>;

/// The arguments of a pooling op. Each list has one number, or one for each spatial axis.
struct Sliding {
  /// The windows along the last `axes` axes of `x`.
  Windows over(Tensor x, int64_t axes) const;

  Ints kernel;
  /// Empty means the kernel's size.
  Ints stride;
  Ints padding;
  Ints dilation{1};
  bool ceilMode = false;
};

/// Checks that `x` has channels, this many spatial axes, and perhaps a batch.
void requireImage(Tensor x, int64_t axes);

/// One strided slice for each tap of all these short windows, in row-major order.
Tensors sliceTaps(Tensor x, llvm::ArrayRef<Window> windows, prim::Scalar filler);
/// `x` with [count, taps] in place of the window's axis.
Tensor stackTaps(Tensor x, const Window &window, prim::Scalar filler);
/// A [count, taps] table, shaped to broadcast against `stackTaps` of a tensor of this rank.
Tensor alongWindow(Tensor table, const Window &window, int64_t rank);

} // namespace tcc::ops
