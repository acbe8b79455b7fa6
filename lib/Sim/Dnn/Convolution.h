#pragma once

#include "Driver/Simulator.h"
#include "Refusal.h"

#include <array>
#include <cudnn_graph.h>

namespace tcc::sim::dnn {

inline constexpr auto kBad = CUDNN_STATUS_BAD_PARAM;
inline constexpr auto kUnsupported = CUDNN_STATUS_NOT_SUPPORTED;

using Numbers = std::vector<int64_t>;

struct Tensor {
  void validate() const;
  int64_t elementCount() const;
  cudaDataType storedType() const;
  uint64_t bytes() const;
  /// From its first element to its last.
  uint64_t spanBytes() const;
  /// Whether it has no gaps, with dimension 1 in its place or else last.
  bool isPacked(bool channelsLast) const;

  cudnnDataType_t type;
  Numbers sizes, strides;
  int64_t id, alignment;
  enum : uint8_t { Device, Host, Virtual } place = Device;
};

struct Window {
  void validate() const;

  cudnnDataType_t computeType;
  cudnnConvolutionMode_t mode;
  int64_t dimensions;
  Numbers strides, before, after, dilations;
};

enum Role : uint8_t { X, W, Y };

/// One of cuDNN's three operations: tensors[result] = alpha * f(the others) + beta * itself.
struct Convolution {
  void validate() const;
  /// Refuses what the simulator has no engine for.
  void checkSupported() const;
  int64_t groups() const { return tensors[X].sizes[1] / tensors[W].sizes[1]; }

  Role result;
  std::array<Tensor, 3> tensors;
  Window window;
  double alpha, beta;
};

/// Accumulates in the compute type and rounds once. The memory is the host's.
void convolve(const Convolution &convolution, const std::array<std::byte *, 3> &memory, bool tf32);

} // namespace tcc::sim::dnn
