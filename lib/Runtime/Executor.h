#pragma once

#include "Cuda/Blas.h"
#include "Cuda/Dnn.h"
#include "Cuda/Kernels.h"
#include "Distributed/Collectives.h"
#include "Program.h"

#include <optional>

namespace tcc::runtime {

/// Where everything is during one call.
struct Frame {
  const Sizes &sizes;
  std::span<const CUdeviceptr> ports;
  CUdeviceptr saved;
  CUdeviceptr workspace;
  CUstream stream;

  CUdeviceptr addressOf(const abi::Buffer &buffer) const;
};

/// Queues a program's steps on a device, and reports what its kernels flag.
class Executor {
public:
  /// `group` is null unless the program uses ranks.
  Executor(const std::shared_ptr<Device> &device, const std::shared_ptr<Group> &group,
           const abi::Program &program);

  /// Queues one step. The context must be current.
  void run(int64_t entry, int64_t index, const Frame &frame);
  /// The step to run next. To decide a loop it waits for the stream.
  int64_t stepAfter(int64_t entry, int64_t index, const Frame &frame) const;
  /// Throws if the entry would wait for the stream, which a capture forbids.
  void requireNoLoop(int64_t entry) const;
  /// Waits for `stream`. Throws, once, if a kernel met an index out of range.
  void check(CUstream stream);

private:
  void launch(const abi::Launch &general, uint32_t launchId, const Frame &frame);
  void multiply(int64_t index, uint32_t launchId, const Frame &frame);
  void multiplyAlone(const abi::Matmul &matmul, uint32_t launchId, const Frame &frame);
  /// Runs a product and those joined to it as one batch. Returns how many it ran: 0, or 2 or more.
  int64_t multiplyJoined(int64_t first, const Frame &frame);
  void copy(const abi::Copy &copy, const Frame &frame) const;
  void resetControl(CUstream stream) const;

  std::shared_ptr<Device> owner;
  const Device &device;
  const abi::Program &program;
  Shortcuts shortcuts = Shortcuts::fromEnvironment();
  Kernels kernels;
  std::optional<Blas> blas;
  std::unique_ptr<Dnn> dnn;
  std::unique_ptr<Collectives> collectives;
  /// The products that the latest call of the library ran, from the first to past the last.
  std::pair<int64_t, int64_t> multiplied;
  Allocation control;
  // Kept between launches, so that a call does not allocate.
  std::vector<uint64_t> arguments;
  std::vector<uint64_t> extents;
};

} // namespace tcc::runtime
