#pragma once

#include "Device.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Support/DType.h"

#include <array>
#include <compare>
#include <map>

namespace tcc::runtime {

struct Frame;

/// Convolutions through cuDNN's graph API. The device's context must be current in every call.
class Dnn {
public:
  explicit Dnn(const Device &device);
  Dnn(const Dnn &) = delete;
  Dnn &operator=(const Dnn &) = delete;
  ~Dnn();

  /// Queues the convolution.
  void convolve(const abi::Convolution &convolution, const abi::Program &program,
                const Frame &frame);

private:
  struct Library;
  class Descriptor;
  class Plan;

  /// The batch, the channels, and up to three spatial sizes. What is not used holds 1.
  using Dimensions = std::array<int64_t, 5>;
  /// For the input, the weight and the output.
  template <typename T> using ByRole = std::array<T, 3>;

  /// Everything that the choice of an engine depends on.
  struct Problem {
    abi::ConvolutionRole yields;
    DType type;
    bool allowTf32, channelsLast, accumulates;
    int64_t rank;
    ByRole<Dimensions> sizes;
    ByRole<int64_t> alignments;
    std::array<int64_t, 3> strides, padding, dilations;
    int64_t workspaceBytes;
    auto operator<=>(const Problem &) const = default;

    int64_t bytesOf(size_t role) const;
  };

  void run(Problem problem, ByRole<CUdeviceptr> addresses, CUdeviceptr workspace, bool isCapturing);
  Plan &planFor(const Problem &problem);

  const Device &device;
  std::unique_ptr<Library> library;
  std::map<Problem, std::unique_ptr<Plan>> plans;
};

} // namespace tcc::runtime
