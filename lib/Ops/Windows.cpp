#include "Windows.h"
#include "tcc/Ops/Ensure.h"

namespace tcc::ops {

Window Window::adaptive(Tensor x, int64_t axis, const Expr &count) {
  Expr length = x.size(axis);
  require(!provablyLess(count, 0), "the output size must not be negative, but is ", count);
  require(ensureLess(x.builder(), 0, length), "dimension ", axis, " of the input is empty");
  if (count == 0)
    return {axis, length, 0, 1, 1};
  if (Expr each = floorDiv(length, count); each * count == length)
    return {axis, length, count, each, each};
  return {.axis = axis,
          .length = length,
          .count = count,
          .taps = ceilDiv(length, max(count, 1)) + 1,
          .stride = 0,
          .isUneven = true};
}

Tensor Window::starts(prim::Builder &b) const {
  Tensor number = b.iota({count}, 0);
  if (isUneven)
    return number * b.size(length, DType::I64) / b.size(count, DType::I64);
  return number * b.size(stride, DType::I64) - padding;
}

Tensor Window::ends(prim::Builder &b) const {
  if (!isUneven)
    return starts(b) + b.size((taps - 1) * dilation + 1, DType::I64);
  return (b.iota({count}, 0) * b.size(length, DType::I64) +
          b.size(length + count - 1, DType::I64)) /
         b.size(count, DType::I64);
}

Tensor Window::positions(prim::Builder &b) const {
  return unsqueeze(starts(b), 1) + b.iota({1, taps}, 1) * dilation;
}

Tensor Window::isInside(prim::Builder &b) const {
  Tensor at = positions(b);
  return isUneven ? at < unsqueeze(ends(b), 1) : (at >= 0) & (at < b.size(length, DType::I64));
}

bool Window::isShort() const {
  constexpr int64_t mostSlices = 16;
  return !isUneven && stride.isConstant() && taps.isConstant() && taps.constantTerm() <= mostSlices;
}

Expr Window::overhang() const {
  return (count - 1) * stride + (taps - 1) * dilation + 1 - padding - length;
}

void requireImage(Tensor x, int64_t axes) {
  require(x.rank() == axes + 1 || x.rank() == axes + 2, "the input must have rank ", axes + 1,
          " or ", axes + 2, ", but has rank ", x.rank());
}

Windows Sliding::over(Tensor x, int64_t axes) const {
  requireImage(x, axes);
  Windows windows;
  for (int64_t i = 0; i < axes; ++i) {
    auto valueOf = [&](const char *name, const Ints &list, int64_t least) {
      require(list.size() == 1 || std::ssize(list) == axes, name, " must be one number or ", axes);
      int64_t value = list[list.size() == 1 ? 0 : i];
      require(value >= least, name, " must be at least ", least, ", but is ", value);
      return value;
    };
    int64_t axis = x.rank() - axes + i;
    int64_t taps = valueOf("kernel_size", kernel, 1);
    int64_t step = stride.empty() ? taps : valueOf("stride", stride, 1);
    int64_t margin = valueOf("padding", padding, 0);
    int64_t gap = valueOf("dilation", dilation, 1);
    Expr length = x.size(axis);
    Expr room = length + Expr(margin) * 2 - (Expr(taps - 1) * gap + 1);
    Expr count = floorDiv(ceilMode ? room + (step - 1) : room, step) + 1;
    // The last window must start before the padding at the end.
    if (ceilMode && !provablyLess(Expr(margin) + (step - 1), Expr(taps - 1) * gap + 1))
      count = min(count, ceilDiv(length + margin, step));
    require(ensureAtMost(x.builder(), 1, count), "a window of ", taps,
            " does not fit in a size of ", length);
    windows.push_back({axis, length, count, taps, step, margin, gap, ceilMode});
  }
  return windows;
}

Tensors sliceTaps(Tensor x, llvm::ArrayRef<Window> windows, prim::Scalar filler) {
  for (const Window &window : windows) {
    // A constant amount keeps the padded size simple where the length is symbolic.
    int64_t most = window.padding + (window.ceilMode ? window.stride.constantTerm() - 1 : 0);
    int64_t after = std::clamp<int64_t>(window.overhang().range().max, 0, most);
    if (window.padding != 0 || after != 0)
      x = pad(x, window.axis, window.padding, after, filler);
  }
  Tensors taps{x};
  for (const Window &window : windows) {
    Tensors finer;
    for (Tensor part : taps)
      for (int64_t tap = 0; tap < window.taps.constantTerm(); ++tap)
        finer.push_back(slice(part, window.axis, tap * window.dilation, window.count,
                              window.stride.constantTerm()));
    taps = std::move(finer);
  }
  return taps;
}

Tensor alongWindow(Tensor table, const Window &window, int64_t rank) {
  return reshape(table, join({table.sizes(), Shape(rank - window.axis - 1, 1)}));
}

Tensor stackTaps(Tensor x, const Window &window, prim::Scalar filler) {
  prim::Builder &b = x.builder();
  int64_t axis = window.axis;
  if (window.isShort()) {
    Tensors taps = sliceTaps(x, window, filler);
    for (Tensor &tap : taps)
      tap = unsqueeze(tap, axis + 1);
    return concat(taps, axis + 1);
  }
  bool staysInside = !window.isUneven && window.padding == 0 &&
                     (!window.ceilMode || provablyLessOrEqual(window.overhang(), 0));
  if (staysInside && window.dilation == 1 && (window.stride == window.taps || window.count == 1))
    return reshape(slice(x, axis, 0, window.count * window.taps),
                   join({x.sizes().take_front(axis),
                         {window.count, window.taps},
                         x.sizes().drop_front(axis + 1)}));
  Tensor at = window.positions(b);
  if (staysInside)
    return gather(x, at, axis);
  at = minimum(maximum(at, 0), b.size(window.length - 1, DType::I64));
  return select(alongWindow(window.isInside(b), window, x.rank()), gather(x, at, axis), filler);
}

} // namespace tcc::ops
