#include "Executor.h"

#include "Failure.h"

namespace tcc::runtime {
namespace {

/// A launch id is the step's number, counting from 1 through all entries.
uint32_t firstLaunchId(const abi::Program &program, int64_t entry) {
  int64_t id = 1;
  for (int64_t earlier = 0; earlier < entry; ++earlier)
    id += program.entries[earlier].steps.count;
  return id;
}

std::string locate(const abi::Step &step) {
  return step.source && *step.source ? concatenate(step.source, ": ") : "";
}

} // namespace

CUdeviceptr Frame::addressOf(const abi::Buffer &buffer) const {
  switch (buffer.space) {
  case abi::Space::Port:
    return ports[buffer.port] + sizes(buffer.offset);
  case abi::Space::Saved:
    return saved + sizes(buffer.offset);
  case abi::Space::Workspace:
    return workspace + sizes(buffer.offset);
  case abi::Space::Null:
    break;
  }
  return 0;
}

Executor::Executor(const std::shared_ptr<Device> &device, const abi::Program &program)
    : device(*device), program(program), kernels(*device, program),
      control(device, sizeof(abi::ControlBlock), "the model's error flag") {
  resetControl(nullptr);
  if (program.matmuls.count > 0) {
    Device::Scope scope(*device);
    blas.emplace(*device);
  }
}

void Executor::resetControl(CUstream stream) const {
  abi::ControlBlock zeros{};
  device.upload(control.address(), &zeros, sizeof zeros, stream);
}

void Executor::run(int64_t entry, int64_t index, const Frame &frame) {
  uint32_t launchId = firstLaunchId(program, entry) + index;
  abi::Step step = program.entries[entry].steps[index];
  try {
    switch (step.kind) {
    case abi::StepKind::Launch:
      return launch(program.launches[step.index], launchId, frame);
    case abi::StepKind::Matmul:
      return multiply(step.index, launchId, frame);
    case abi::StepKind::Copy:
      return copy(program.copies[step.index], frame);
    }
  } catch (const Failure &failure) {
    failWith(failure.status, locate(step), failure.what());
  }
}

void Executor::launch(const abi::Launch &launch, uint32_t launchId, const Frame &frame) {
  int64_t grid = frame.sizes(launch.grid);
  if (grid == 0)
    return;
  arguments.clear();
  extents.clear();
  for (abi::Buffer buffer : launch.buffers) {
    arguments.push_back(frame.addressOf(buffer));
    extents.push_back(frame.sizes(buffer.bytes));
  }
  if (program.kernels[launch.kernel].usesControl) {
    arguments.push_back(control.address());
    extents.push_back(sizeof(abi::ControlBlock));
    arguments.push_back(launchId);
  }
  for (abi::Size size : launch.sizes)
    arguments.push_back(frame.sizes(size));
  kernels.launch(launch.kernel, grid, frame.sizes(launch.block), arguments, extents, frame.stream);
}

void Executor::copy(const abi::Copy &copy, const Frame &frame) const {
  const Driver &cuda = device.driver();
  if (size_t bytes = frame.sizes(copy.to.bytes))
    cuda.check(cuda.cuMemcpyDtoDAsync(frame.addressOf(copy.to), frame.addressOf(copy.from), bytes,
                                      frame.stream),
               "copy a tensor");
}

void Executor::check(CUstream stream) {
  abi::ControlBlock block{};
  device.download(&block, control.address(), sizeof block, stream);
  if (block.failedLaunch == 0)
    return;
  resetControl(stream);
  int64_t index = block.failedLaunch - 1;
  for (abi::Entry entry : program.entries) {
    if (index < entry.steps.count)
      failWith(TCC_INDEX_OUT_OF_RANGE, locate(entry.steps[index]), "an index is out of range in ",
               entry.name, "; check the token ids, labels and other indices that reach this line");
    index -= entry.steps.count;
  }
  failWith(TCC_DEVICE_ERROR, "the model's error flag was overwritten");
}

} // namespace tcc::runtime
