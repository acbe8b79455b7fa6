/// The pinned memory of the host that a model with offloaded tensors takes.
#pragma once

#include "Device.h"

namespace tcc::runtime {

inline Side sideOf(const abi::Port &port) {
  return port.flags & TCC_PORT_ON_HOST ? Side::Host : Side::Device;
}

/// Of abi::Space::Host, in which the entries take turns.
size_t hostBlockBytes(const abi::Program &program);

/// Throws TCC_OUT_OF_MEMORY unless the host can spare that much. Pinned pages cannot be swapped, so
/// a driver that was asked for more might get the process killed.
void requireHostMemory(size_t bytes);

} // namespace tcc::runtime
