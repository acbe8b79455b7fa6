// How a tensor and a convolution are put to cuDNN's graph API. None of this needs a device.
#pragma once

#include "Library.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Support/DType.h"

#include <cudnn_graph.h>

#include <array>
#include <compare>
#include <deque>
#include <span>

namespace tcc::runtime {

class Sizes;

/// For the input, the weight and the output.
template <typename T> using ByRole = std::array<T, 3>;
constexpr size_t inputRole = 0, weightRole = 1, outputRole = 2;

/// What cuDNN knows the three tensors by.
constexpr ByRole<int64_t> tensorIds = {'x', 'w', 'y'};

/// Everything that the choice of an engine depends on.
struct ConvolutionProblem {
  /// The batch, the channels, and up to three spatial sizes. What is not used holds 1.
  using Dimensions = std::array<int64_t, 5>;

  abi::ConvolutionRole yields;
  DType type;
  bool allowTf32, channelsLast, accumulates;
  int64_t rank;
  ByRole<Dimensions> sizes;
  ByRole<int64_t> alignments;
  std::array<int64_t, 3> strides, padding, dilations;
  int64_t workspaceBytes;
  int64_t offer; ///< As in abi::Step.

  auto operator<=>(const ConvolutionProblem &) const = default;

  /// With tensors that are fully aligned.
  static ConvolutionProblem of(const abi::Convolution &convolution, const Sizes &sizes,
                               int64_t workspaceBytes);

  int64_t batch() const { return sizes[inputRole][0]; }
  ConvolutionProblem withBatch(int64_t images) const;
  int64_t bytesOf(size_t role) const;
  bool isEmpty() const;
  /// For messages: "compute the convolution of bf16[...] with ...".
  std::string describe() const;

  template <typename Visit> void forEachField(Visit visit) {
    visit("yields", yields);
    visit("type", type);
    visit("rank", rank);
    visit("input", sizes[inputRole]);
    visit("weight", sizes[weightRole]);
    visit("output", sizes[outputRole]);
    visit("strides", strides);
    visit("padding", padding);
    visit("dilations", dilations);
    visit("alignments", alignments);
    visit("tf32", allowTf32);
    visit("channels_last", channelsLast);
    visit("accumulates", accumulates);
    visit("workspace_bytes", workspaceBytes);
  }
};

/// The functions of cuDNN that the runtime calls.
struct Cudnn : Library<Cudnn, cudnnStatus_t> {
  TCC_IMPORT(cudnnGetVersion);
  TCC_IMPORT(cudnnGetErrorString);
  TCC_IMPORT_IF_PRESENT(cudnnGetLastErrorString);
  TCC_IMPORT(cudnnCreate);
  TCC_IMPORT(cudnnDestroy);
  TCC_IMPORT(cudnnSetStream);
  TCC_IMPORT(cudnnBackendCreateDescriptor);
  TCC_IMPORT(cudnnBackendDestroyDescriptor);
  TCC_IMPORT(cudnnBackendSetAttribute);
  TCC_IMPORT(cudnnBackendGetAttribute);
  TCC_IMPORT(cudnnBackendFinalize);
  TCC_IMPORT(cudnnBackendExecute);

  static constexpr const char *title = "cuDNN";
  static constexpr cudnnStatus_t outOfMemory = CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  std::string statusText(cudnnStatus_t status) const;
  static bool isRefusal(cudnnStatus_t status) {
    int category = CUDNN_STATUS_CATEGORY(status);
    return category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM;
  }
};

class DnnDescriptor {
public:
  DnnDescriptor(const Cudnn &dnn, cudnnBackendDescriptorType_t type) : type(type), dnn(dnn) {
    dnn.check(dnn.cudnnBackendCreateDescriptor(type, &handle), "create a descriptor");
  }
  DnnDescriptor(const DnnDescriptor &) = delete;
  DnnDescriptor &operator=(const DnnDescriptor &) = delete;
  ~DnnDescriptor() { dnn.cudnnBackendDestroyDescriptor(handle); }

  template <typename T>
  DnnDescriptor &set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t kind,
                     const T &first, int64_t count = 1) {
    dnn.check(
        dnn.cudnnBackendSetAttribute(handle, name, kind, count, static_cast<const void *>(&first)),
        "set an attribute");
    return *this;
  }
  DnnDescriptor &set(cudnnBackendAttributeName_t name, const DnnDescriptor &value) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, value.handle);
  }

  /// Reads at most `count` elements, and returns how many there are.
  template <typename T>
  int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t kind, T *first,
              int64_t count = 1) const {
    int64_t found = 0;
    dnn.check(
        dnn.cudnnBackendGetAttribute(handle, name, kind, count, &found, static_cast<void *>(first)),
        "read an attribute");
    return found;
  }

  DnnDescriptor &finalize() {
    dnn.check(dnn.cudnnBackendFinalize(handle), "describe an operation");
    return *this;
  }

  const cudnnBackendDescriptorType_t type;
  cudnnBackendDescriptor_t handle = nullptr;

private:
  const Cudnn &dnn;
};

/// Descriptors, each of which may refer to earlier ones, and so is destroyed before them.
class DnnDescriptors {
public:
  explicit DnnDescriptors(const Cudnn &dnn) : dnn(dnn) {}
  DnnDescriptors(const DnnDescriptors &) = delete;
  DnnDescriptors &operator=(const DnnDescriptors &) = delete;
  ~DnnDescriptors() {
    while (!descriptors.empty())
      dropLast();
  }

  DnnDescriptor &add(cudnnBackendDescriptorType_t type) {
    return descriptors.emplace_back(dnn, type);
  }
  void dropLast() { descriptors.pop_back(); }
  /// It is not finalized yet.
  DnnDescriptor &addTensor(int64_t id, DType type, std::span<const int64_t> sizes,
                           std::span<const int64_t> strides, int64_t alignment);
  /// Adds the operation, which is not finalized yet, and what it refers to.
  DnnDescriptor &addOperation(const ConvolutionProblem &problem);

private:
  DnnDescriptor &addTensor(const ConvolutionProblem &problem, size_t role);
  DnnDescriptor &addWindow(const ConvolutionProblem &problem);

  const Cudnn &dnn;
  std::deque<DnnDescriptor> descriptors;
};

} // namespace tcc::runtime
