#include "Device.h"

#include "Distributed/Launcher.h"
#include "Failure.h"
#include "tcc/Runtime/Environment.h"

// Objects define these; see abi::gpuCodeSymbol. Those of format 3 define neither.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" TCC_API const int64_t tcc_links_gpu_code __attribute__((weak));
extern "C" TCC_API const int64_t tcc_links_cpu_code __attribute__((weak));
// NOLINTEND(readability-identifier-naming)

namespace tcc::runtime {

uint64_t Kernels::fingerprint(Address, size_t) {
  failWith(TCC_INCOMPATIBLE, "this device cannot keep packed weights");
}

Device::Code Device::Code::of(const abi::Program &program) {
  return {!program.isForCpu, program.isForCpu || program.forCpu};
}

Device::Code Device::Code::linked() {
  return {&tcc_links_gpu_code || !&tcc_links_cpu_code, &tcc_links_cpu_code != nullptr};
}

static tcc_backend backendFromEnvironment() {
  std::string name = variable("TCC_DEVICE");
  for (auto [known, backend] : {std::pair("", TCC_BACKEND_DEFAULT),
                                {"cuda", TCC_BACKEND_CUDA},
                                {"cpu", TCC_BACKEND_CPU},
                                {"sim", TCC_BACKEND_SIM},
                                {"auto", TCC_BACKEND_AUTO}})
    if (name == known)
      return backend;
  fail("TCC_DEVICE is '", name, "', but must be cuda, cpu, sim or auto");
}

std::shared_ptr<Device> Device::open(tcc_backend backend, int ordinal, Code code) {
  bool isOfRank = ordinal == TCC_RANK_DEVICE;
  if (isOfRank)
    ordinal = Launcher::fromEnvironment().localRank;
  if (backend == TCC_BACKEND_DEFAULT)
    backend = backendFromEnvironment();
  if (backend == TCC_BACKEND_CUDA || backend == TCC_BACKEND_SIM)
    return openCudaDevice(backend, ordinal, isOfRank);
  require(backend == TCC_BACKEND_DEFAULT || backend == TCC_BACKEND_AUTO ||
              backend == TCC_BACKEND_CPU,
          "there is no backend ", static_cast<int>(backend));
  if (backend != TCC_BACKEND_CPU && code.forGpu) {
    try {
      return openCudaDevice(TCC_BACKEND_CUDA, ordinal, isOfRank);
    } catch (const Failure &failure) {
      // A GPU that is there but fails, or a wrong ordinal, is no reason to go elsewhere.
      if (failure.status != TCC_NO_DEVICE || (backend == TCC_BACKEND_DEFAULT && !code.forCpu))
        throw;
    }
    if (!code.forCpu)
      return openCudaDevice(TCC_BACKEND_SIM, ordinal, isOfRank);
  }
  require(ordinal == 0 || isOfRank, "there is no device ", ordinal, "; the CPU is device 0");
  return openCpuDevice();
}

Address Device::allocate(size_t bytes, std::string_view purpose, Side side) {
  if (bytes == 0)
    return 0;
  Scope scope(*this);
  Address address = obtain(bytes, purpose, side);
  std::scoped_lock lock(mutex);
  allocations.emplace(address, side);
  return address;
}

std::optional<Side> Device::forget(Address address) {
  std::scoped_lock lock(mutex);
  auto found = allocations.extract(address);
  return found ? std::optional(found.mapped()) : std::nullopt;
}

void Device::free(Address address) {
  if (address == 0)
    return;
  Scope scope(*this);
  std::optional<Side> side = forget(address);
  if (!side)
    fail("the memory to free did not come from this device, or is already free");
  drain(); // A failure shows in the next call.
  release(address, *side);
}

void Device::tryToRelease(Address address, Side side) const noexcept {
  try {
    release(address, side);
  } catch (const std::exception &) {
    return; // A destructor has no one to tell.
  }
}

void Device::releaseAll() noexcept {
  cleanUp([&] {
    for (auto [address, side] : allocations)
      tryToRelease(address, side);
  });
}

void Device::upload(Address to, const void *from, size_t bytes, tcc_stream stream) const {
  if (bytes == 0)
    return;
  require(to != 0 && from != nullptr, "cannot copy to or from a null pointer");
  Scope scope(*this);
  queueUpload(to, from, bytes, stream);
  synchronize(stream);
}

void Device::download(void *to, Address from, size_t bytes, tcc_stream stream) const {
  if (bytes == 0)
    return;
  require(to != nullptr && from != 0, "cannot copy to or from a null pointer");
  Scope scope(*this);
  queueDownload(to, from, bytes, stream);
  synchronize(stream);
}

Allocation::~Allocation() {
  if (std::optional<Side> side = device->forget(start))
    device->cleanUp([&] {
      device->drain(); // Queued work may still use the memory.
      device->tryToRelease(start, *side);
    });
}

} // namespace tcc::runtime
