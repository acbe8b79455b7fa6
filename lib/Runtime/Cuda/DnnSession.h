#pragma once

#include "CudaDevice.h"
#include "DnnDescriptors.h"
#include "Resources.h"
#include "Step.h"

namespace tcc::runtime {

/// cuDNN, and a model's handle for its device.
class DnnSession {
public:
  explicit DnnSession(Resources &resources);

  /// Tells an operation graph, a heuristic or an execution plan which device it is for.
  void nameDevice(DnnDescriptor &descriptor) const;
  /// Queues the plan, with the frame's scratch space. Each id has an address.
  cudnnStatus_t execute(const DnnDescriptor &plan, std::span<const int64_t> ids,
                        std::span<const uint64_t> addresses, const Frame &frame) const;

  const CudaDevice &device;
  const Cudnn dnn;
  /// Whether the steps' offers hold.
  const bool isTuned;

private:
  std::unique_ptr<cudnnContext, decltype(Cudnn::cudnnDestroy)> handle;
};

} // namespace tcc::runtime
