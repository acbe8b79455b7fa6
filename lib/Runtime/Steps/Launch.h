#pragma once

#include "Resources.h"
#include "Step.h"

namespace tcc::runtime {

/// A model's kernels, and the control block that they share. A library call launches its fallback
/// through it.
class KernelLauncher {
public:
  explicit KernelLauncher(const Resources &resources);

  Kernels &loaded() { return *kernels; }

  /// Queues the kernel, or its variant for these sizes. `id` is that of the step.
  void launch(const abi::Launch &general, uint32_t id, const Frame &frame);
  /// Waits for `stream`. The id of a step that met an index out of range, only once, or else 0.
  uint32_t takeFailedStep(tcc_stream stream) const;

private:
  void resetControl(tcc_stream stream) const;

  const Resources &resources;
  std::unique_ptr<Kernels> kernels;
  Allocation control;
  // Kept between launches, so that a call does not allocate.
  std::vector<uint64_t> arguments;
  std::vector<uint64_t> extents;
};

} // namespace tcc::runtime
