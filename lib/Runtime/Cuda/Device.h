#pragma once

#include "tcc/Sim/sim.h"
#include "tcc/Support/SharedLibrary.h"
#include "tcc/runtime.h"

#include <cuda.h>

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string_view>
#include <unordered_set>

namespace tcc::runtime {

/// The functions of the driver that the runtime calls.
struct Driver {
  SharedLibrary library;
  TCC_IMPORT(cuInit);
  TCC_IMPORT(cuGetErrorName);
  TCC_IMPORT(cuGetErrorString);
  TCC_IMPORT(cuDeviceGetCount);
  TCC_IMPORT(cuDeviceGet);
  TCC_IMPORT(cuDeviceGetName);
  TCC_IMPORT(cuDeviceGetAttribute);
  TCC_IMPORT(cuDevicePrimaryCtxRetain);
  TCC_IMPORT(cuDevicePrimaryCtxRelease);
  TCC_IMPORT(cuCtxPushCurrent);
  TCC_IMPORT(cuCtxPopCurrent);
  TCC_IMPORT(cuCtxSynchronize);
  TCC_IMPORT(cuStreamSynchronize);
  TCC_IMPORT(cuMemAlloc);
  TCC_IMPORT(cuMemFree);
  TCC_IMPORT(cuMemcpyHtoDAsync);
  TCC_IMPORT(cuMemcpyDtoHAsync);
  TCC_IMPORT(cuMemcpyDtoDAsync);
  TCC_IMPORT(cuMemsetD8Async);
  TCC_IMPORT(cuMemsetD32Async);
  TCC_IMPORT(cuModuleLoadDataEx);
  TCC_IMPORT(cuModuleUnload);
  TCC_IMPORT(cuModuleGetFunction);
  TCC_IMPORT(cuFuncSetAttribute);
  TCC_IMPORT(cuLaunchKernel);
  TCC_IMPORT(cuStreamCreate);
  TCC_IMPORT(cuStreamCreateWithPriority);
  TCC_IMPORT(cuStreamWaitEvent);
  TCC_IMPORT(cuStreamDestroy);
  TCC_IMPORT(cuStreamIsCapturing);
  TCC_IMPORT(cuStreamBeginCapture);
  TCC_IMPORT(cuStreamEndCapture);
  TCC_IMPORT(cuThreadExchangeStreamCaptureMode);
  TCC_IMPORT(cuGraphInstantiate);
  TCC_IMPORT(cuGraphLaunch);
  TCC_IMPORT(cuGraphDestroy);
  TCC_IMPORT(cuGraphExecDestroy);
  TCC_IMPORT(cuEventCreate);
  TCC_IMPORT(cuEventDestroy);
  TCC_IMPORT(cuEventRecord);
  TCC_IMPORT(cuEventQuery);
  // The header names a second version, which older drivers lack. Both take the same arguments.
  TCC_IMPORT_IF_PRESENT(cuEventElapsedTime);
  decltype(cuEventElapsedTime) eventElapsedTime =
      cuEventElapsedTime ? cuEventElapsedTime
                         : library.get<decltype(::cuEventElapsedTime)>("cuEventElapsedTime");
  // Only the simulator has these.
  TCC_IMPORT_IF_PRESENT(tcc_sim_last_fault);
  TCC_IMPORT_IF_PRESENT(tcc_sim_next_launch_extents);

  /// Throws a Failure that says "cannot ACTION" unless `result` is success.
  void check(CUresult result, std::string_view action) const;
  std::string describe(CUresult result) const;
  /// ": " and the simulator's account of the call that just failed. Empty on a GPU.
  std::string faultDetail() const;
};

inline CUdeviceptr toAddress(const void *memory) { return reinterpret_cast<CUdeviceptr>(memory); }
inline void *toPointer(CUdeviceptr address) {
  return reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
}

/// One device, through its primary context, which the CUDA runtime and PyTorch use too. Threads
/// may share it. Its methods make the context current by themselves.
class Device {
public:
  /// Makes the context current, and then restores the caller's.
  class Scope {
  public:
    explicit Scope(const Device &device);
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope();

  private:
    const Driver &driver;
  };

  /// Lets this thread make calls that would otherwise invalidate a capture, its own or another
  /// thread's, and then restores its mode.
  class RelaxedCapture {
  public:
    explicit RelaxedCapture(const Device &device) : driver(device.functions) { exchange(); }
    RelaxedCapture(const RelaxedCapture &) = delete;
    RelaxedCapture &operator=(const RelaxedCapture &) = delete;
    ~RelaxedCapture() { exchange(); }

  private:
    void exchange() { driver.cuThreadExchangeStreamCaptureMode(&mode); }

    const Driver &driver;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  template <typename Handle> struct Destroy {
    const Device *device;
    CUresult (*destroy)(Handle);
    void operator()(Handle handle) const {
      device->cleanUp([&] { destroy(handle); });
    }
  };
  /// One of the driver's objects. It must not outlive the device.
  template <typename Handle>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<Handle>>;
  template <typename Handle> Owned<Handle> own(Handle object, CUresult (*destroy)(Handle)) const {
    return {object, {this, destroy}};
  }

  /// An event that only orders work. The context must be current.
  Owned<CUevent> createEvent() const;

  /// With `wraps`, an ordinal past the last device counts on from the first: a launcher may show
  /// each rank only its own GPU.
  static std::shared_ptr<Device> open(tcc_backend backend, int ordinal, bool wraps = false);
  /// `backend` is cuda or sim.
  Device(tcc_backend backend, int ordinal, bool wraps);
  Device(const Device &) = delete;
  Device &operator=(const Device &) = delete;
  ~Device();

  const Driver &driver() const { return functions; }
  tcc_backend backend() const { return chosenBackend; }
  /// 86 for sm_86.
  int arch() const { return computeCapability; }
  int ordinal() const { return number; }
  const std::string &description() const { return fullName; }

  /// Opening a device twice gives two objects with one context.
  bool isSameAs(const Device &other) const { return context == other.context; }

  /// What is not freed lasts as long as the device. `purpose` is for the message on failure.
  CUdeviceptr allocate(size_t bytes, std::string_view purpose);
  void free(CUdeviceptr address);

  /// These wait until the copy is complete.
  void upload(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) const;
  void download(void *to, CUdeviceptr from, size_t bytes, CUstream stream) const;
  /// These only queue their work.
  void zero(CUdeviceptr to, size_t bytes, CUstream stream) const;
  void store(CUdeviceptr to, uint64_t word, CUstream stream) const;

  void synchronize(CUstream stream) const;
  void synchronizeAllStreams() const;
  /// The same, for those who ignore a failure. The context must be current.
  CUresult trySynchronizeAllStreams() const noexcept;

  /// Whether the caller is capturing `stream`. The context must be current.
  bool isCapturing(CUstream stream) const;
  /// Waiting for all streams fails while any of them captures, whatever the mode. So the runtime
  /// captures only under this lock, and does not get it while another thread waits or captures.
  std::unique_lock<std::shared_mutex> tryToStartCapture() const;

  /// Runs `release` in the context, for a destructor, which can do nothing about a failure.
  template <typename Release> void cleanUp(Release release) const noexcept {
    auto push = [&] { return functions.cuCtxPushCurrent(context) == CUDA_SUCCESS; };
    bool isCurrent = push();
    if (!isCurrent && !push()) // The first may report an error of earlier work.
      return;
    release();
    CUcontext popped = nullptr;
    functions.cuCtxPopCurrent(&popped);
  }

private:
  friend class Allocation;
  bool forget(CUdeviceptr address);

  tcc_backend chosenBackend;
  Driver functions;
  CUdevice handle = 0;
  CUcontext context = nullptr;
  int number = 0, computeCapability = 0;
  std::string fullName;
  std::mutex mutex;
  std::unordered_set<CUdeviceptr> allocations;
};

/// Device memory with one owner.
class Allocation {
public:
  Allocation(std::shared_ptr<Device> device, size_t bytes, std::string_view purpose)
      : device(std::move(device)), start(this->device->allocate(bytes, purpose)) {}
  Allocation(const Allocation &) = delete;
  Allocation &operator=(const Allocation &) = delete;
  ~Allocation();

  CUdeviceptr address() const { return start; }

private:
  std::shared_ptr<Device> device;
  CUdeviceptr start;
};

} // namespace tcc::runtime

struct tcc_device { // NOLINT(readability-identifier-naming)
  std::shared_ptr<tcc::runtime::Device> shared;
};
