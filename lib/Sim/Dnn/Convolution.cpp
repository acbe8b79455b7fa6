#include "Dnn/Convolution.h"

#include "Blas/Elements.h"
#include "Driver/Settings.h"

#include <cblas.h>
#include <numeric>

namespace tcc::sim::dnn {
namespace {

/// The patches are unfolded for this many output positions at a time, so that they stay small.
constexpr int64_t kPanelPositions = 1024;
constexpr int64_t kInPadding = -1;

int64_t productFrom(const Numbers &sizes, int64_t first) {
  return std::accumulate(sizes.begin() + first, sizes.end(), int64_t{1}, std::multiplies());
}

bool allAtLeast(const Numbers &values, int64_t least) {
  return std::ranges::all_of(values, [&](int64_t value) { return value >= least; });
}

/// Visits a packed tensor's elements with their row-major numbers and their places in memory.
template <typename Visit> void forEachElement(const Tensor &tensor, Visit visit) {
  int64_t positions = productFrom(tensor.sizes, 2);
  int64_t channels = tensor.sizes[1];
  bool inOrder = tensor.isPacked(/*channelsLast=*/false);
  for (int64_t outer = 0, number = 0; outer < tensor.sizes[0]; ++outer)
    for (int64_t channel = 0; channel < channels; ++channel)
      for (int64_t position = 0; position < positions; ++position, ++number)
        visit(number, inOrder ? number : (outer * positions + position) * channels + channel);
}

/// For each tap of the weight and each of some output positions, the position that it reads.
Numbers findSources(const Convolution &convolution, int64_t first, int64_t count) {
  const auto &[x, w, y] = convolution.tensors;
  const Window &window = convolution.window;
  int64_t taps = productFrom(w.sizes, 2);
  auto sourceOf = [&](int64_t tap, int64_t position) {
    int64_t source = 0;
    for (int64_t d = window.dimensions - 1, stride = 1; d >= 0; stride *= x.sizes[2 + d--]) {
      int64_t at = position % y.sizes[2 + d] * window.strides[d] - window.before[d] +
                   tap % w.sizes[2 + d] * window.dilations[d];
      if (at < 0 || at >= x.sizes[2 + d])
        return kInPadding;
      source += at * stride;
      position /= y.sizes[2 + d];
      tap /= w.sizes[2 + d];
    }
    return source;
  };
  Numbers sources;
  sources.reserve(taps * count);
  for (int64_t tap = 0; tap < taps; ++tap)
    for (int64_t position = first; position < first + count; ++position)
      sources.push_back(
          sourceOf(window.mode == CUDNN_CONVOLUTION ? taps - 1 - tap : tap, position));
  return sources;
}

/// Each image and group is the product y[k, positions] = w[k, terms] x patches[terms, positions].
/// The values are row-major, and the result's start as zeros.
template <typename Real, auto Gemm>
void multiplyPatches(const Convolution &convolution, std::array<std::vector<Real>, 3> &values) {
  const auto &[x, w, y] = convolution.tensors;
  const int64_t groups = convolution.groups(), channels = w.sizes[1];
  const int64_t pixels = productFrom(x.sizes, 2), positions = productFrom(y.sizes, 2);
  const auto k = static_cast<blasint>(w.sizes[0] / groups);
  const auto terms = static_cast<blasint>(productFrom(w.sizes, 1));
  const auto stride = static_cast<blasint>(positions);

  for (int64_t first = 0; first < positions; first += kPanelPositions) {
    const auto width = static_cast<blasint>(std::min(kPanelPositions, positions - first));
    const Numbers sources = findSources(convolution, first, width);
    std::vector<Real> patches(channels * sources.size());
    for (int64_t part = 0; part < x.sizes[0] * groups; ++part) {
      Real *image = values[X].data() + part * channels * pixels;
      Real *weight = values[W].data() + part % groups * k * terms;
      Real *output = values[Y].data() + part * k * positions + first;
      auto pairUp = [&](auto visit) {
        Real *patch = patches.data();
        for (int64_t channel = 0; channel < channels; ++channel)
          for (int64_t source : sources)
            if (Real &element = *patch++; source != kInPadding)
              visit(element, image[channel * pixels + source]);
      };
      if (convolution.result == X) {
        Gemm(CblasRowMajor, CblasTrans, CblasNoTrans, terms, width, k, 1, weight, terms, output,
             stride, 0, patches.data(), width);
        pairUp([](Real patch, Real &pixel) { pixel += patch; });
        continue;
      }
      pairUp([](Real &patch, Real pixel) { patch = pixel; });
      if (convolution.result == W)
        Gemm(CblasRowMajor, CblasNoTrans, CblasTrans, k, terms, width, 1, output, stride,
             patches.data(), width, 1, weight, terms);
      else
        Gemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, k, width, terms, 1, weight, terms,
             patches.data(), width, 0, output, stride);
    }
  }
}

template <typename Real, auto Gemm>
void convolveAs(const Convolution &convolution, const std::array<std::byte *, 3> &memory,
                bool tf32) {
  const Role result = convolution.result;
  const cudaDataType type = convolution.tensors[result].storedType();
  std::array<std::vector<Real>, 3> values;
  for (Role role : {X, W, Y}) {
    values[role].resize(convolution.tensors[role].elementCount());
    if (role != result)
      forEachElement(convolution.tensors[role], [&](int64_t number, int64_t place) {
        Real value = blas::load<Real>(type, memory[role], place);
        values[role][number] = tf32 ? blas::roundToTf32(static_cast<float>(value)) : value;
      });
  }
  multiplyPatches<Real, Gemm>(convolution, values);
  forEachElement(convolution.tensors[result], [&](int64_t number, int64_t place) {
    Real value = static_cast<Real>(convolution.alpha) * values[result][number];
    if (number == 0 && isPlanted(Planted::Convolution))
      value += 1;
    if (convolution.beta != 0)
      value += static_cast<Real>(convolution.beta) * blas::load<Real>(type, memory[result], place);
    blas::store(type, memory[result], place, value);
  });
}

} // namespace

int64_t Tensor::elementCount() const { return productFrom(sizes, 0); }

cudaDataType Tensor::storedType() const {
  switch (type) {
  case CUDNN_DATA_HALF:
    return CUDA_R_16F;
  case CUDNN_DATA_BFLOAT16:
    return CUDA_R_16BF;
  case CUDNN_DATA_INT32: // Only its width counts.
  case CUDNN_DATA_FLOAT:
    return CUDA_R_32F;
  case CUDNN_DATA_DOUBLE:
    return CUDA_R_64F;
  default:
    throw Refusal(kUnsupported, concatenate("the simulator does not know data type ", type));
  }
}

uint64_t Tensor::bytes() const { return elementCount() * blas::bytesOf(storedType()); }

bool Tensor::isPacked(bool channelsLast) const {
  std::vector<size_t> order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (channelsLast)
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  int64_t stride = 1;
  return std::ranges::all_of(order, [&](size_t axis) {
    return strides[axis] == std::exchange(stride, stride * sizes[axis]) || sizes[axis] == 1;
  });
}

uint64_t Tensor::spanBytes() const {
  int64_t last = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    last += (sizes[axis] - 1) * strides[axis];
  return (last + 1) * blas::bytesOf(storedType());
}

void Tensor::validate() const {
  demand(!sizes.empty() && sizes.size() <= CUDNN_DIM_MAX && sizes.size() == strides.size(), kBad,
         "a tensor has ", sizes.size(), " sizes and ", strides.size(), " strides");
  demand(allAtLeast(sizes, 1) && allAtLeast(strides, 1), kBad,
         "a tensor's sizes and strides must be positive");
  demand(alignment > 0 && alignment % blas::bytesOf(storedType()) == 0, kBad, "an alignment of ",
         alignment, " is no multiple of the element's size");
}

void Window::validate() const {
  for (const Numbers *list : {&strides, &before, &after, &dilations})
    demand(std::ssize(*list) == dimensions, kBad, "a convolution of ", dimensions,
           " dimensions has a list of ", list->size());
  demand(allAtLeast(strides, 1) && allAtLeast(dilations, 1), kBad,
         "strides and dilations must be positive");
  demand(allAtLeast(before, 0) && allAtLeast(after, 0), kBad, "padding cannot be negative");
}

void Convolution::validate() const {
  const auto &[x, w, y] = tensors;
  for (const Tensor &tensor : tensors)
    demand(std::ssize(tensor.sizes) == window.dimensions + 2, kBad, "a convolution of ",
           window.dimensions, " dimensions has a tensor of rank ", tensor.sizes.size());
  demand(x.id != w.id && x.id != y.id && w.id != y.id, kBad, "two tensors have the same id");
  demand(x.sizes[1] % w.sizes[1] == 0 && w.sizes[0] % groups() == 0, kBad,
         "the weight does not divide the channels into groups");
  Numbers expected = {x.sizes[0], w.sizes[0]};
  for (int64_t d = 0; d < window.dimensions; ++d) {
    int64_t room = x.sizes[2 + d] + window.before[d] + window.after[d] -
                   (w.sizes[2 + d] - 1) * window.dilations[d] - 1;
    demand(room >= 0, kBad, "the weight is larger than the padded input");
    expected.push_back(room / window.strides[d] + 1);
  }
  for (size_t axis = 0; axis < expected.size(); ++axis)
    demand(y.sizes[axis] == expected[axis], kBad, "size ", axis, " of the output is ",
           y.sizes[axis], ", but must be ", expected[axis]);
}

void Convolution::checkSupported() const {
  demand(window.dimensions == 2 || window.dimensions == 3, kUnsupported,
         "the simulator's engines take 2 or 3 spatial dimensions");
  cudnnDataType_t type = tensors[X].type;
  demand(tensors[W].type == type && tensors[Y].type == type, kUnsupported,
         "the tensors have different types");
  demand(window.computeType == (type == CUDNN_DATA_DOUBLE ? type : CUDNN_DATA_FLOAT), kUnsupported,
         "the compute type must be double for double, and else float");
  auto allPacked = [&](bool channelsLast) {
    return std::ranges::all_of(tensors, [&](const Tensor &t) { return t.isPacked(channelsLast); });
  };
  demand(allPacked(false) || allPacked(true), kUnsupported,
         "the tensors must all be packed as NCHW, or all as NHWC");
  for (const Tensor &tensor : tensors)
    demand(tensor.elementCount() <= INT32_MAX, kUnsupported, "a tensor has 2^31 elements or more");
}

void convolve(const Convolution &convolution, const std::array<std::byte *, 3> &memory, bool tf32) {
  blas::keepOpenBlasSerial();
  if (convolution.window.computeType == CUDNN_DATA_DOUBLE)
    convolveAs<double, cblas_dgemm>(convolution, memory, tf32);
  else
    convolveAs<float, cblas_sgemm>(convolution, memory, tf32);
}

} // namespace tcc::sim::dnn
