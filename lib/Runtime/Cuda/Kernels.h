#pragma once

#include "Device.h"
#include "tcc/Runtime/Abi.h"

#include <span>
#include <vector>

namespace tcc::runtime {

/// A program's kernels, loaded on a device.
class Kernels {
public:
  Kernels(const Device &device, const abi::Program &program);

  /// Queues a kernel. Each argument lies at the start of its 8 bytes, and `extents` has the size
  /// of each leading argument that is a buffer. The context must be current.
  void launch(int64_t kernel, int64_t grid, int64_t block, std::span<uint64_t> arguments,
              std::span<const uint64_t> extents, CUstream stream);

private:
  CUmodule load(const abi::Module &module) const;

  const Device &device;
  const abi::Program &program;
  std::vector<Device::Owned<CUmodule>> modules;
  std::vector<CUfunction> functions;
  std::vector<void *> argumentPointers;
};

} // namespace tcc::runtime
