#pragma once

#include "Executor.h"

namespace tcc::runtime {

/// Describes the step's tensors and scalars to the user's function, and calls it.
void callCustomOp(const abi::CustomCall &call, const std::shared_ptr<Device> &device,
                  const Frame &frame);

} // namespace tcc::runtime
