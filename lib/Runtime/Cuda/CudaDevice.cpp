#include "CudaDevice.h"

#include "GraphCache.h"
#include "Libraries.h"

#include <array>
#include <bit>
#include <thread>

namespace tcc::runtime {
namespace {

/// Every Device of one GPU has the same context, and so the same lock.
std::shared_mutex &captureLockOf(CUdevice handle) {
  static auto &locks = *new std::array<std::shared_mutex, 64>; // Models may outlive static objects.
  return locks[handle % locks.size()];
}

class CudaEvent : public Event {
public:
  CudaEvent(const CudaDevice &device, Use use) : cuda(device.driver()) {
    CUevent created = nullptr;
    cuda.check(cuda.cuEventCreate(&created,
                                  use == Use::Timing ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
               "create an event");
    event = device.own(created, cuda.cuEventDestroy);
  }

  void record(tcc_stream stream) override {
    cuda.check(cuda.cuEventRecord(event.get(), stream), "record an event");
  }

  void precede(tcc_stream stream) const override {
    cuda.check(cuda.cuStreamWaitEvent(stream, event.get(), 0), "order two streams");
  }

  bool isReached() const override {
    CUresult result = cuda.cuEventQuery(event.get());
    if (result != CUDA_ERROR_NOT_READY)
      cuda.check(result, "finish the stream's work");
    return result == CUDA_SUCCESS;
  }

  double secondsSince(const Event &start) const override {
    float milliseconds = 0;
    CUevent first = static_cast<const CudaEvent &>(start).event.get();
    cuda.check(cuda.eventElapsedTime(&milliseconds, first, event.get()), "read the time of a step");
    return milliseconds / 1e3;
  }

private:
  const Driver &cuda;
  CudaDevice::Owned<CUevent> event;
};

class CudaQueue : public Queue {
public:
  explicit CudaQueue(const CudaDevice &device) : cuda(device.driver()) {
    CUstream created = nullptr;
    constexpr int highestPriority = -100; // The driver clamps it.
    cuda.check(cuda.cuStreamCreateWithPriority(&created, CU_STREAM_NON_BLOCKING, highestPriority),
               "create a stream");
    owned = device.own(created, cuda.cuStreamDestroy);
  }

  tcc_stream stream() const override { return owned.get(); }
  void drain() const noexcept override { cuda.cuStreamSynchronize(owned.get()); }

private:
  const Driver &cuda;
  CudaDevice::Owned<CUstream> owned;
};

} // namespace

std::shared_ptr<Device> openCudaDevice(tcc_backend backend, int ordinal, bool wraps) {
  return std::make_shared<CudaDevice>(backend, ordinal, wraps);
}

const CudaDevice &CudaDevice::of(const Device &device) {
  const auto *gpu = dynamic_cast<const CudaDevice *>(&device);
  if (!gpu)
    failWith(TCC_INCOMPATIBLE, "the model calls NVIDIA's libraries, which cannot run on ",
             device.description());
  return *gpu;
}

CudaDevice::CudaDevice(tcc_backend backend, int ordinal, bool wraps)
    : chosenBackend(backend),
      cuda(failingWith(TCC_NO_DEVICE, [&] { return Driver{loadDriver(backend)}; })) {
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

CudaDevice::~CudaDevice() {
  releaseAll();
  cuda.cuDevicePrimaryCtxRelease(handle);
}

void CudaDevice::enter() const {
  cuda.check(cuda.cuCtxPushCurrent(context), "use the device's context");
}

bool CudaDevice::tryToEnter() const noexcept {
  if (cuda.cuCtxPushCurrent(context) == CUDA_SUCCESS)
    return true;
  // The first attempt may have reported an error of earlier work.
  return cuda.cuCtxPushCurrent(context) == CUDA_SUCCESS;
}

void CudaDevice::leave() const noexcept {
  CUcontext popped = nullptr;
  cuda.cuCtxPopCurrent(&popped);
}

Address CudaDevice::obtain(size_t bytes, std::string_view purpose, Side side) const {
  if (side == Side::Host) {
    void *memory = nullptr;
    cuda.check(cuda.cuMemHostAlloc(&memory, bytes, 0),
               concatenate("pin ", bytes, " bytes of the host's memory for ", purpose));
    return toAddress(memory);
  }
  CUdeviceptr address = 0;
  cuda.check(cuda.cuMemAlloc(&address, bytes),
             concatenate("allocate ", bytes, " bytes of device memory for ", purpose));
  return address;
}

void CudaDevice::release(Address address, Side side) const {
  if (side == Side::Host)
    cuda.check(cuda.cuMemFreeHost(toPointer(address)), "free pinned memory");
  else
    cuda.check(cuda.cuMemFree(address), "free device memory");
}

void CudaDevice::queueUpload(Address to, const void *from, size_t bytes, tcc_stream stream) const {
  cuda.check(cuda.cuMemcpyHtoDAsync(to, from, bytes, stream), "copy to the device");
}

void CudaDevice::queueDownload(void *to, Address from, size_t bytes, tcc_stream stream) const {
  cuda.check(cuda.cuMemcpyDtoHAsync(to, from, bytes, stream), "copy from the device");
}

void CudaDevice::copy(Address to, Address from, size_t bytes, tcc_stream stream) const {
  if (bytes > 0)
    cuda.check(cuda.cuMemcpyAsync(to, from, bytes, stream), "copy a tensor");
}

void CudaDevice::fill(Address to, uint8_t value, size_t bytes, tcc_stream stream) const {
  if (bytes > 0)
    cuda.check(cuda.cuMemsetD8Async(to, value, bytes, stream), "fill device memory");
}

/// A copy from pageable host memory may wait for the stream. A memset carries its value with it.
void CudaDevice::store(Address to, uint64_t word, tcc_stream stream) const {
  for (uint32_t half : std::bit_cast<std::array<uint32_t, 2>>(word)) {
    cuda.check(cuda.cuMemsetD32Async(to, half, 1, stream), "set device memory");
    to += sizeof half;
  }
}

void CudaDevice::synchronize(tcc_stream stream) const {
  Scope scope(*this);
  cuda.check(cuda.cuStreamSynchronize(stream), "finish the stream's work");
}

void CudaDevice::synchronizeAllStreams() const {
  Scope scope(*this);
  cuda.check(synchronizeContext(), "finish the device's work");
}

CUresult CudaDevice::synchronizeContext() const noexcept {
  std::shared_lock lock(captureLockOf(handle));
  // The runtime in another shared library has its own lock. The first attempt invalidates its
  // capture, which it then ends at once.
  constexpr int retries = 50;
  CUresult result = cuda.cuCtxSynchronize();
  for (int retry = 0; retry < retries && result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED; ++retry) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    result = cuda.cuCtxSynchronize();
  }
  return result;
}

std::unique_ptr<Event> CudaDevice::createEvent(Event::Use use) const {
  return std::make_unique<CudaEvent>(*this, use);
}

std::unique_ptr<Queue> CudaDevice::createQueue() const {
  return std::make_unique<CudaQueue>(*this);
}

std::unique_ptr<Replayer> CudaDevice::createReplayer() const {
  return std::make_unique<GraphCache>(*this);
}

bool CudaDevice::isCapturing(tcc_stream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuda.check(cuda.cuStreamIsCapturing(stream, &status), "use the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

int CudaDevice::relaxCapture() const noexcept {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  cuda.cuThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

void CudaDevice::restoreCapture(int mode) const noexcept {
  auto earlier = static_cast<CUstreamCaptureMode>(mode);
  cuda.cuThreadExchangeStreamCaptureMode(&earlier);
}

std::unique_lock<std::shared_mutex> CudaDevice::tryToStartCapture() const {
  return {captureLockOf(handle), std::try_to_lock};
}

} // namespace tcc::runtime
