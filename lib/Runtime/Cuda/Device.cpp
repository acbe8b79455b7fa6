#include "Device.h"

#include "Distributed/Launcher.h"
#include "Failure.h"
#include "Libraries.h"

#include <array>
#include <bit>
#include <cstdlib>
#include <thread>

namespace tcc::runtime {
namespace {

tcc_backend backendFromEnvironment() {
  const char *variable = std::getenv("TCC_DEVICE");
  std::string_view name = variable && *variable ? variable : "cuda";
  if (name == "cuda")
    return TCC_BACKEND_CUDA;
  if (name == "sim")
    return TCC_BACKEND_SIM;
  require(name == "auto", "TCC_DEVICE is '", name, "', but must be cuda, sim or auto");
  return TCC_BACKEND_AUTO;
}

/// Every Device of one GPU has the same context, and so the same lock.
std::shared_mutex &captureLockOf(CUdevice handle) {
  static auto &locks = *new std::array<std::shared_mutex, 64>; // Models may outlive static objects.
  return locks[handle % locks.size()];
}

} // namespace

std::string Driver::faultDetail() const {
  const char *detail = tcc_sim_last_fault ? tcc_sim_last_fault() : "";
  return *detail ? concatenate(": ", detail) : "";
}

std::string Driver::describe(CUresult result) const {
  std::string detail = faultDetail();
  const char *name = nullptr, *text = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      cuGetErrorString(result, &text) != CUDA_SUCCESS)
    return concatenate("CUDA error ", static_cast<int>(result), detail);
  return concatenate(text, " (", name, ")", detail);
}

void Driver::check(CUresult result, std::string_view action) const {
  if (result != CUDA_SUCCESS)
    failWith(result == CUDA_ERROR_OUT_OF_MEMORY ? TCC_OUT_OF_MEMORY : TCC_DEVICE_ERROR, "cannot ",
             action, ": ", describe(result));
}

Device::Scope::Scope(const Device &device) : driver(device.functions) {
  driver.check(driver.cuCtxPushCurrent(device.context), "use the device's context");
}

Device::Scope::~Scope() {
  CUcontext popped = nullptr;
  driver.cuCtxPopCurrent(&popped);
}

std::shared_ptr<Device> Device::open(tcc_backend backend, int ordinal, bool wraps) {
  if (ordinal == TCC_RANK_DEVICE)
    return open(backend, Launcher::fromEnvironment().localRank, /*wraps=*/true);
  if (backend == TCC_BACKEND_DEFAULT)
    backend = backendFromEnvironment();
  if (backend == TCC_BACKEND_CUDA || backend == TCC_BACKEND_SIM)
    return std::make_shared<Device>(backend, ordinal, wraps);
  require(backend == TCC_BACKEND_AUTO, "there is no backend ", static_cast<int>(backend));
  try {
    return std::make_shared<Device>(TCC_BACKEND_CUDA, ordinal, wraps);
  } catch (const Failure &failure) {
    // A GPU that is there but fails, or a wrong ordinal, is no reason to simulate.
    if (failure.status != TCC_NO_DEVICE)
      throw;
  }
  return std::make_shared<Device>(TCC_BACKEND_SIM, ordinal, wraps);
}

Device::Device(tcc_backend backend, int ordinal, bool wraps)
    : chosenBackend(backend),
      functions(failingWith(TCC_NO_DEVICE, [&] { return Driver{loadDriver(backend)}; })) {
  const Driver &cuda = functions;
  if (CUresult result = cuda.cuInit(0); result != CUDA_SUCCESS)
    failWith(TCC_NO_DEVICE, "no device is usable: ", cuda.describe(result));
  int count = 0;
  cuda.check(cuda.cuDeviceGetCount(&count), "count the devices");
  if (count == 0)
    failWith(TCC_NO_DEVICE, "the driver finds no device");
  number = wraps ? ordinal % count : ordinal;
  require(number >= 0 && number < count, "there is no device ", ordinal, "; the last is ",
          count - 1);
  cuda.check(cuda.cuDeviceGet(&handle, number), "open the device");

  auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    cuda.check(cuda.cuDeviceGetAttribute(&value, which, handle), "query the device");
    return value;
  };
  computeCapability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  std::array<char, 256> name{};
  cuda.check(cuda.cuDeviceGetName(name.data(), name.size() - 1, handle), "query the device");
  fullName = name.data();
  if (backend == TCC_BACKEND_CUDA) // The simulator's name has its architecture in it.
    fullName += concatenate(" (sm_", computeCapability, ")");
  cuda.check(cuda.cuDevicePrimaryCtxRetain(&context, handle), "create the device's context");
}

Device::~Device() {
  cleanUp([&] {
    for (CUdeviceptr address : allocations)
      functions.cuMemFree(address);
  });
  functions.cuDevicePrimaryCtxRelease(handle);
}

Device::Owned<CUevent> Device::createEvent() const {
  CUevent event = nullptr;
  functions.check(functions.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create an event");
  return own(event, functions.cuEventDestroy);
}

CUdeviceptr Device::allocate(size_t bytes, std::string_view purpose) {
  if (bytes == 0)
    return 0;
  Scope scope(*this);
  CUdeviceptr address = 0;
  functions.check(functions.cuMemAlloc(&address, bytes),
                  concatenate("allocate ", bytes, " bytes of device memory for ", purpose));
  std::scoped_lock lock(mutex);
  allocations.insert(address);
  return address;
}

bool Device::forget(CUdeviceptr address) {
  std::scoped_lock lock(mutex);
  return allocations.erase(address) != 0;
}

void Device::free(CUdeviceptr address) {
  if (address == 0)
    return;
  Scope scope(*this);
  require(forget(address), "the memory to free did not come from this device, or is already free");
  trySynchronizeAllStreams(); // A failure shows in the next call.
  functions.check(functions.cuMemFree(address), "free device memory");
}

void Device::upload(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) const {
  if (bytes == 0)
    return;
  require(to != 0 && from != nullptr, "cannot copy to or from a null pointer");
  Scope scope(*this);
  functions.check(functions.cuMemcpyHtoDAsync(to, from, bytes, stream), "copy to the device");
  synchronize(stream);
}

void Device::download(void *to, CUdeviceptr from, size_t bytes, CUstream stream) const {
  if (bytes == 0)
    return;
  require(to != nullptr && from != 0, "cannot copy to or from a null pointer");
  Scope scope(*this);
  functions.check(functions.cuMemcpyDtoHAsync(to, from, bytes, stream), "copy from the device");
  synchronize(stream);
}

void Device::zero(CUdeviceptr to, size_t bytes, CUstream stream) const {
  if (bytes == 0)
    return;
  Scope scope(*this);
  functions.check(functions.cuMemsetD8Async(to, 0, bytes, stream), "zero device memory");
}

/// A copy from pageable host memory may wait for the stream. A memset carries its value with it.
void Device::store(CUdeviceptr to, uint64_t word, CUstream stream) const {
  Scope scope(*this);
  for (uint32_t half : std::bit_cast<std::array<uint32_t, 2>>(word)) {
    functions.check(functions.cuMemsetD32Async(to, half, 1, stream), "set device memory");
    to += sizeof half;
  }
}

void Device::synchronize(CUstream stream) const {
  Scope scope(*this);
  functions.check(functions.cuStreamSynchronize(stream), "finish the stream's work");
}

void Device::synchronizeAllStreams() const {
  Scope scope(*this);
  functions.check(trySynchronizeAllStreams(), "finish the device's work");
}

CUresult Device::trySynchronizeAllStreams() const noexcept {
  std::shared_lock lock(captureLockOf(handle));
  // The runtime in another shared library has its own lock. The first attempt invalidates its
  // capture, which it then ends at once.
  constexpr int retries = 50;
  CUresult result = functions.cuCtxSynchronize();
  for (int retry = 0; retry < retries && result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED; ++retry) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    result = functions.cuCtxSynchronize();
  }
  return result;
}

bool Device::isCapturing(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  functions.check(functions.cuStreamIsCapturing(stream, &status), "use the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

std::unique_lock<std::shared_mutex> Device::tryToStartCapture() const {
  return {captureLockOf(handle), std::try_to_lock};
}

Allocation::~Allocation() {
  if (device->forget(start))
    device->cleanUp([&] {
      // Queued work may still use the memory, and cuMemFree does not promise to wait.
      device->trySynchronizeAllStreams();
      device->driver().cuMemFree(start);
    });
}

} // namespace tcc::runtime
