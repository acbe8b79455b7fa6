#pragma once

#include "Device.h"
#include "Shortcuts.h"
#include "tcc/Runtime/Abi.h"

namespace tcc::runtime {

struct Frame;

/// Convolutions through cuDNN's graph API. The device's context must be current in every call.
class Dnn {
public:
  Dnn(const Device &device, Shortcuts shortcuts);
  Dnn(const Dnn &) = delete;
  Dnn &operator=(const Dnn &) = delete;
  ~Dnn();

  /// Queues the convolution.
  void convolve(const abi::Convolution &convolution, const abi::Program &program,
                const Frame &frame);

private:
  struct Session;

  const Device &device;
  std::unique_ptr<Session> session;
};

} // namespace tcc::runtime
