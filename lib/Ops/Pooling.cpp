// Average and max pooling. Short windows are strided slices, so that they and their gradients fuse
// as elementwise code. Longer ones are reductions, along one axis at a time.
#include "Families.h"
#include "Pointwise.h"
#include "PullBack.h"
#include "Windows.h"
#include "tcc/Ops/Ensure.h"

namespace tcc::ops {
namespace {

using llvm::ArrayRef;

/// Divides windows into stages, innermost axis first. One stage is cheapest while the taps are few.
llvm::SmallVector<ArrayRef<Window>, 3> stagesOf(ArrayRef<Window> windows) {
  constexpr int64_t mostTaps = 9;
  llvm::SmallVector<ArrayRef<Window>, 3> stages;
  while (!windows.empty()) {
    size_t axes = 0;
    int64_t taps = 1;
    for (const Window &window : llvm::reverse(windows)) {
      if (!window.isShort())
        break;
      taps *= window.taps.constantTerm();
      if (taps > mostTaps)
        break;
      ++axes;
    }
    stages.push_back(windows.take_back(std::max<size_t>(axes, 1)));
    windows = windows.drop_back(stages.back().size());
  }
  return stages;
}

Tensor sumOf(ArrayRef<Tensor> terms) {
  Tensor total = terms.front();
  for (Tensor term : terms.drop_front())
    total = total + term;
  return total;
}

Tensor sumWindows(Tensor x, ArrayRef<Window> windows) {
  Ints whole;
  for (; !windows.empty(); windows = windows.drop_back()) {
    const Window &last = windows.back();
    if (last.count != 1 || last.taps != last.length || last.padding != 0)
      break;
    whole.push_back(last.axis);
  }
  x = sum(x, whole);
  for (ArrayRef<Window> stage : stagesOf(windows)) {
    int64_t taps = stage[0].axis + 1;
    x = stage[0].isShort() ? sumOf(sliceTaps(x, stage, 0))
                           : squeeze(sum(stackTaps(x, stage[0], 0), {taps}), {taps});
  }
  return x;
}

/// How many elements each window averages, as a tensor that broadcasts against the result.
Tensor countElements(Tensor x, const Window &window, bool withPadding) {
  prim::Builder &b = x.builder();
  if (!window.isUneven && !window.ceilMode && (withPadding || window.padding == 0))
    return b.size(window.taps, DType::I64);
  int64_t margin = withPadding ? window.padding : 0;
  Tensor end = minimum(window.ends(b), b.size(window.length + margin, DType::I64));
  return alongAxis(end - maximum(window.starts(b), -margin), window.axis, x.rank());
}

Tensor average(Tensor x, ArrayRef<Window> windows, bool withPadding = false,
               std::optional<int64_t> divisor = {}) {
  require(divisor != 0, "divisor_override must not be zero");
  Tensor total = sumWindows(x.dtype() == DType::I64 ? x : widenFloat(x), windows);
  Tensor count = x.builder().constant(divisor.value_or(1), DType::I64);
  if (!divisor)
    for (const Window &window : windows)
      count = count * countElements(x, window, withPadding);
  return convert(total / convert(count, total.dtype()), x.dtype());
}

/// The i64 position of each element within the last `axes` axes, which is what indices hold.
Tensor planePositions(Tensor x, int64_t axes) {
  ShapeRef plane = x.sizes().take_back(axes);
  return withRank(reshape(x.builder().iota({product(plane)}, 0), plane), x.rank());
}

/// The maxima and their positions.
using Maxima = std::pair<Tensor, Tensor>;

/// Whether the windows leave no gaps, so that each element lies in about taps / stride of them.
bool areDense(ArrayRef<Window> stage) {
  return llvm::all_of(stage, [](const Window &window) {
    return window.dilation == 1 && window.stride.constantTerm() <= window.taps.constantTerm();
  });
}

/// The taps of a stage are numbered in row-major order. Along an axis of dense windows there are
/// numbers for whole strides, some of which may name no tap.
int64_t numbersAlong(const Window &window, ArrayRef<Window> stage) {
  return llvm::alignTo(window.taps.constantTerm(),
                       areDense(stage) ? window.stride.constantTerm() : 1);
}

Ints tapNumbers(ArrayRef<Window> stage) {
  Ints numbers{0};
  for (const Window &window : stage) {
    Ints finer;
    for (int64_t outer : numbers)
      for (int64_t tap : llvm::seq(window.taps.constantTerm()))
        finer.push_back(outer * numbersAlong(window, stage) + tap);
    numbers = std::move(finer);
  }
  return numbers;
}

/// The number of the first tap of each window that is not padding.
Tensor firstTapInside(Tensor x, ArrayRef<Window> stage) {
  prim::Builder &b = x.builder();
  Tensor first = b.constant(0, DType::I64);
  for (const Window &window : stage) {
    first = first * numbersAlong(window, stage);
    if (window.padding == 0)
      continue;
    Tensor skipped = (maximum(-window.starts(b), 0) + (window.dilation - 1)) / window.dilation;
    first = first + alongAxis(skipped, window.axis, x.rank());
  }
  return first;
}

Tensor chosenOfTaps(Tensor x, Tensor chosen, ArrayRef<Window> stage) {
  Tensors terms = sliceTaps(x, stage, 0);
  Ints numbers = tapNumbers(stage);
  for (auto [term, number] : llvm::zip_equal(terms, numbers))
    term = select(equal(chosen, number), term, 0);
  return sumOf(terms);
}

/// The same for dense windows, written for the sake of its gradient: that has a term for each
/// window in which an element lies, and not for each tap. For 3 by 3 with stride 2 those are 4,
/// not 9.
Tensor chosenOfStrides(Tensor x, Tensor chosen, ArrayRef<Window> stage) {
  prim::Builder &b = x.builder();
  // Each axis becomes [count, stride], and each part is one stride further on.
  Shape sizes(chosen.sizes().take_front(stage.front().axis)), ofChosen = sizes;
  Ints phaseAxes;
  for (const Window &window : stage) {
    sizes.append({window.count, window.stride});
    ofChosen.append({window.count, 1});
    phaseAxes.push_back(std::ssize(sizes) - 1);
  }
  llvm::append_range(sizes, chosen.sizes().drop_front(stage.back().axis + 1));
  llvm::append_range(ofChosen, chosen.sizes().drop_front(stage.back().axis + 1));

  llvm::SmallVector<std::pair<Tensor, Tensor>> parts = {{x, b.constant(0, DType::I64)}};
  for (auto [window, phaseAxis] : llvm::zip_equal(stage, phaseAxes)) {
    int64_t stride = window.stride.constantTerm(), numbers = numbersAlong(window, stage);
    Expr covered = window.count * stride;
    Tensor phase = alongAxis(b.iota(window.stride, 0), phaseAxis, std::ssize(sizes));
    llvm::SmallVector<std::pair<Tensor, Tensor>> finer;
    for (auto [part, outer] : parts) {
      part = padTo(part, window.axis, window.padding,
                   window.padding + window.length + numbers + stride);
      for (int64_t start = 0; start < numbers; start += stride)
        finer.emplace_back(slice(part, window.axis, start, covered),
                           outer * numbers + phase + start);
    }
    parts = std::move(finer);
  }
  Tensors terms;
  for (auto [part, number] : parts) {
    Tensor isChosen = equal(reshape(chosen, ofChosen), convert(number, DType::U8));
    terms.push_back(squeeze(sum(select(isChosen, reshape(part, sizes), 0), phaseAxes), phaseAxes));
  }
  return sumOf(terms);
}

// As on CUDA, a window's maximum is its last NaN, or else the first of its largest elements.
Maxima maximaOfSlices(Tensor x, Tensor positions, ArrayRef<Window> stage) {
  // They keep their type: a kernel that has to store them first then stores half as much.
  Tensors taps = sliceTaps(detach(x), stage, identityOf(prim::Reduction::Max, x.dtype()));
  Tensor best = widen(taps.front());
  Tensor chosen = broadcast(convert(firstTapInside(x, stage), DType::U8), best.sizes());
  Ints numbers = tapNumbers(stage);
  for (size_t tap = 1; tap < taps.size(); ++tap) {
    Tensor next = widen(taps[tap]);
    Tensor wins = isFloat(x.dtype()) ? (next > best) | isNan(next) : next > best;
    best = select(wins, next, best);
    chosen = select(wins, numbers[tap], chosen);
  }
  Tensor places = chosenOfTaps(positions, chosen, stage);
  if (!isFloat(x.dtype()))
    return {best, places};
  // This one byte is all that backward needs.
  chosen = materialize(chosen, /*early=*/true);
  return {
      redirect(best, (areDense(stage) ? chosenOfStrides : chosenOfTaps)(widen(x), chosen, stage)),
      places};
}

Maxima maximaOfStack(Tensor x, Tensor positions, const Window &window) {
  using prim::Reduction;
  int64_t axis = window.axis + 1;
  Tensor taps = stackTaps(x, window, identityOf(Reduction::Max, x.dtype()));
  Tensor values = detach(taps);
  Tensor best = reduce(Reduction::Max, values, {axis});
  Tensor number = convert(coordinates(taps, axis), DType::I32);
  Tensor isBest = equal(values, best) & alongWindow(window.isInside(x.builder()), window, x.rank());
  Tensor priority = select(isBest, number, identityOf(Reduction::Min, DType::I32));
  if (isFloat(x.dtype()))
    priority = select(isNan(values), -number, priority);
  Tensor chosen = convert(abs(reduce(Reduction::Min, priority, {axis})), DType::I64);
  if (isFloat(x.dtype()))
    best = redirect(best, pick(taps, chosen, axis));
  return {squeeze(best, {axis}),
          squeeze(pick(stackTaps(positions, window, 0), chosen, axis), {axis})};
}

Maxima maxima(Tensor input, ArrayRef<Window> windows) {
  require(input.dtype() != DType::Bool, "the input must hold numbers, not bool");
  Tensor x = isFloat8(input.dtype()) ? widen(input) : input;
  Tensor positions = planePositions(x, std::ssize(windows));
  for (ArrayRef<Window> stage : stagesOf(windows))
    std::tie(x, positions) = stage[0].isShort() ? maximaOfSlices(x, positions, stage)
                                                : maximaOfStack(widen(x), positions, stage[0]);
  return {convert(x, input.dtype()), positions};
}

Windows poolingWindows(Tensor x, int64_t axes, const Sliding &sliding) {
  Windows windows = sliding.over(x, axes);
  for (const Window &window : windows)
    require(window.padding <= window.taps.constantTerm() / 2, "a padding of ", window.padding,
            " is more than half the kernel's size ", window.taps);
  return windows;
}

Windows adaptiveWindows(Tensor x, int64_t axes, ShapeRef sizes) {
  requireRankAtLeast("the input", x, axes + 1);
  require(std::ssize(sizes) == axes, "output_size must have ", axes, " numbers");
  Windows windows;
  for (int64_t i = 0; i < axes; ++i)
    windows.push_back(Window::adaptive(x, x.rank() - axes + i, sizes[i]));
  return windows;
}

/// Each plane has windows of its own, which its samples shift. The samples list the last axis
/// first in two dimensions, and last in three.
Maxima fractionalMaxima(Tensor input, int64_t axes, const Ints &kernel, const Ints &counts,
                        Tensor samples) {
  requireImage(input, axes);
  require(std::ssize(kernel) == axes && std::ssize(counts) == axes,
          "kernel_size and output_size must have ", axes, " numbers");
  prim::Builder &b = input.builder();
  ShapeRef outer = input.sizes().drop_back(axes), plane = input.sizes().take_back(axes);
  Tensor shifts = reshape(widenFloat(detach(samples)), {product(outer), axes});
  DType real = shifts.dtype();
  // As [planes, windows along each axis, taps along each axis].
  int64_t rank = 1 + 2 * axes;
  Tensor positions = b.constant(0, DType::I64);
  for (int64_t i = 0; i < axes; ++i) {
    Expr room = plane[i] - kernel[i];
    require(ensureAtMost(b, counts[i] - 1, room), counts[i], " windows of ", kernel[i],
            " do not fit in a size of ", plane[i]);
    Tensor shift = alongAxis(slice(shifts, 1, axes == 2 ? 1 - i : i, 1), 0, rank);
    Tensor step = b.size(room, real) / b.constant(std::max<int64_t>(counts[i] - 1, 1), real);
    Tensor number = alongAxis(b.iota({counts[i]}, 0), 1 + i, rank);
    Tensor start = convert((convert(number, real) + shift) * step, DType::I64) -
                   convert(shift * step, DType::I64);
    start = select(equal(number, counts[i] - 1), b.size(room, DType::I64), start);
    positions = positions * b.size(plane[i], DType::I64) + start +
                alongAxis(b.iota({kernel[i]}, 0), 1 + axes + i, rank);
  }
  positions = mergeAxes(positions, 1 + axes, rank);
  Tensor origins = alongAxis(b.iota({product(outer)}, 0), 0, axes + 2);
  Tensor taps = gather(flatten(input), origins * b.size(product(plane), DType::I64) + positions, 0);
  Window all{axes + 1, taps.size(-1), 1, taps.size(-1), taps.size(-1)};
  auto [values, places] = maximaOfStack(widenFloat(taps), positions, all);
  Shape sizes = join({outer, Shape(counts.begin(), counts.end())});
  return {reshape(convert(values, input.dtype()), sizes), reshape(places, sizes)};
}

/// Puts each value at its index within a plane of zeros.
Tensor placeInPlanes(Tensor values, Tensor indices, ShapeRef plane, bool accumulate) {
  int64_t axes = std::ssize(plane);
  requireImage(values, axes);
  requireSizes("the indices", indices, values.sizes());
  prim::Builder &b = values.builder();
  ShapeRef outer = values.sizes().drop_back(axes);
  Shape sizes = join({outer, plane});
  if (values.numElements() == 0)
    return b.constant(0, values.dtype(), sizes);
  Tensor planes = reshape(b.iota({product(outer)}, 0), join({outer, Shape(axes, 1)}));
  Tensor at = planes * b.size(product(plane), DType::I64) +
              checkIndex(indices, product(plane), /*wrapNegative=*/false);
  auto scatter = accumulate ? prim::scatterAdd : prim::scatterReplace;
  return reshape(scatter(b.constant(0, values.dtype(), {product(sizes)}), at, values, 0), sizes);
}

Tensor maximaBackward(Tensor gradient, Tensor x, Tensor indices, ArrayRef<Window> windows) {
  constexpr int64_t mostTaps = 27;
  int64_t axes = std::ssize(windows);
  Expr taps = 1;
  for (const Window &window : windows)
    taps = taps * window.taps;
  if (!llvm::all_of(windows, std::mem_fn(&Window::isShort)) || taps.constantTerm() > mostTaps)
    return placeInPlanes(gradient, indices, x.sizes().take_back(axes), /*accumulate=*/true);
  auto choose = [&](Tensor input) {
    Tensors terms = sliceTaps(input, windows, 0);
    Tensors places = sliceTaps(planePositions(input, axes), windows, -1);
    for (auto [term, place] : llvm::zip_equal(terms, places))
      term = select(equal(place, indices), term, 0);
    return sumOf(terms);
  };
  return pullBack(choose, x.sizes(), gradient);
}

void addAveragePooling(OpTable &ops, int64_t axes) {
  std::string name = concatenate("avg_pool", axes, "d");
  std::string parameters = "Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, "
                           "bool ceil_mode=False, bool count_include_pad=True, "
                           "int? divisor_override=None) -> Tensor";
  auto pool = [=](Tensor x, const Ints &kernel, const Ints &stride, const Ints &padding,
                  bool ceilMode, bool withPadding, std::optional<int64_t> divisor) {
    return average(x, poolingWindows(x, axes, {kernel, stride, padding, {1}, ceilMode}),
                   withPadding, divisor);
  };
  auto adaptive = [=](Tensor x, const Shape &sizes) {
    return average(x, adaptiveWindows(x, axes, sizes));
  };
  std::string resize = concatenate("(Tensor self, SymInt[", axes, "] output_size) -> Tensor");
  addEach(ops, {name}, "(" + parameters, pool);
  addEach(ops, {"adaptive_" + name}, resize, adaptive);
  if (axes == 1)
    return;

  addEach(ops, {"_adaptive_" + name}, resize, adaptive);
  addEach(ops, {name + "_backward"}, "(Tensor grad_output, " + parameters,
          [=](Tensor gradient, Tensor self, const Ints &kernel, const Ints &stride,
              const Ints &padding, bool ceilMode, bool withPadding,
              std::optional<int64_t> divisor) {
            auto forward = [&](Tensor x) {
              return pool(x, kernel, stride, padding, ceilMode, withPadding, divisor);
            };
            return pullBack(forward, self.sizes(), gradient);
          });
  addEach(ops, {"_adaptive_" + name + "_backward"}, "(Tensor grad_output, Tensor self) -> Tensor",
          [=](Tensor gradient, Tensor self) {
            Shape sizes(gradient.sizes().take_back(axes));
            return pullBack([&](Tensor x) { return adaptive(x, sizes); }, self.sizes(), gradient);
          });
}

void addMaxPooling(OpTable &ops, int64_t axes) {
  std::string name = concatenate("max_pool", axes, "d");
  std::string parameters = "Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, "
                           "int[] dilation=1, bool ceil_mode=False";
  auto pool = [=](Tensor x, const Ints &kernel, const Ints &stride, const Ints &padding,
                  const Ints &dilation, bool ceilMode) {
    return maxima(x, poolingWindows(x, axes, {kernel, stride, padding, dilation, ceilMode}));
  };
  addEach(ops, {name + "_with_indices"}, "(" + parameters + ") -> (Tensor, Tensor)", pool);
  addEach(ops, {name}, "(" + parameters + ") -> Tensor",
          [=](Tensor x, const Ints &kernel, const Ints &stride, const Ints &padding,
              const Ints &dilation, bool ceilMode) {
            return pool(x, kernel, stride, padding, dilation, ceilMode).first;
          });
  addEach(ops, {"adaptive_" + name},
          concatenate("(Tensor self, int[", axes, "] output_size) -> (Tensor, Tensor)"),
          [=](Tensor x, const Shape &sizes) { return maxima(x, adaptiveWindows(x, axes, sizes)); });
  if (axes == 1)
    return;

  addEach(ops, {name + "_with_indices_backward"},
          "(Tensor grad_output, " + parameters + ", Tensor indices) -> Tensor",
          [=](Tensor gradient, Tensor x, const Ints &kernel, const Ints &stride,
              const Ints &padding, const Ints &dilation, bool ceilMode, Tensor indices) {
            return maximaBackward(
                gradient, x, indices,
                poolingWindows(x, axes, {kernel, stride, padding, dilation, ceilMode}));
          });
  addEach(ops, {"adaptive_" + name + "_backward"},
          "(Tensor grad_output, Tensor self, Tensor indices) -> Tensor",
          [=](Tensor gradient, Tensor x, Tensor indices) {
            return maximaBackward(gradient, x, indices,
                                  adaptiveWindows(x, axes, gradient.sizes().take_back(axes)));
          });
  addEach(ops, {"fractional_" + name},
          concatenate("(Tensor self, int[", axes, "] kernel_size, int[", axes,
                      "] output_size, Tensor random_samples) -> (Tensor, Tensor)"),
          [=](Tensor x, const Ints &kernel, const Ints &counts, Tensor samples) {
            return fractionalMaxima(x, axes, kernel, counts, samples);
          });
  addEach(ops, {concatenate("max_unpool", axes, "d")},
          concatenate("(Tensor self, Tensor indices, SymInt[", axes, "] output_size",
                      axes == 3 ? ", int[3] stride, int[3] padding" : "", ") -> Tensor"),
          [=](Tensor x, Tensor indices, const Shape &plane) {
            require(std::ssize(plane) == axes, "output_size must have ", axes, " numbers");
            return placeInPlanes(x, indices, plane, /*accumulate=*/false);
          });
}

} // namespace

void addPooling(OpTable &ops) {
  for (int64_t axes : {1, 2, 3}) {
    addAveragePooling(ops, axes);
    addMaxPooling(ops, axes);
  }
}

} // namespace tcc::ops
