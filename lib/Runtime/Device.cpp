#include "Device.h"

#include "Distributed/Launcher.h"
#include "Failure.h"
#include "tcc/Runtime/Environment.h"

namespace tcc::runtime {

static tcc_backend backendFromEnvironment() {
  std::string name = variable("TCC_DEVICE");
  if (name.empty() || name == "cuda")
    return TCC_BACKEND_CUDA;
  if (name == "sim")
    return TCC_BACKEND_SIM;
  require(name == "auto", "TCC_DEVICE is '", name, "', but must be cuda, sim or auto");
  return TCC_BACKEND_AUTO;
}

std::shared_ptr<Device> Device::open(tcc_backend backend, int ordinal, bool wraps) {
  if (ordinal == TCC_RANK_DEVICE)
    return open(backend, Launcher::fromEnvironment().localRank, /*wraps=*/true);
  if (backend == TCC_BACKEND_DEFAULT)
    backend = backendFromEnvironment();
  if (backend == TCC_BACKEND_CUDA || backend == TCC_BACKEND_SIM)
    return openCudaDevice(backend, ordinal, wraps);
  require(backend == TCC_BACKEND_AUTO, "there is no backend ", static_cast<int>(backend));
  try {
    return openCudaDevice(TCC_BACKEND_CUDA, ordinal, wraps);
  } catch (const Failure &failure) {
    // A GPU that is there but fails, or a wrong ordinal, is no reason to simulate.
    if (failure.status != TCC_NO_DEVICE)
      throw;
  }
  return openCudaDevice(TCC_BACKEND_SIM, ordinal, wraps);
}

Address Device::allocate(size_t bytes, std::string_view purpose) {
  if (bytes == 0)
    return 0;
  Scope scope(*this);
  Address address = obtain(bytes, purpose);
  std::scoped_lock lock(mutex);
  allocations.insert(address);
  return address;
}

bool Device::forget(Address address) {
  std::scoped_lock lock(mutex);
  return allocations.erase(address) != 0;
}

void Device::free(Address address) {
  if (address == 0)
    return;
  Scope scope(*this);
  require(forget(address), "the memory to free did not come from this device, or is already free");
  drain(); // A failure shows in the next call.
  release(address);
}

void Device::tryToRelease(Address address) const noexcept {
  try {
    release(address);
  } catch (const std::exception &) {
    return; // A destructor has no one to tell.
  }
}

void Device::releaseAll() noexcept {
  cleanUp([&] {
    for (Address address : allocations)
      tryToRelease(address);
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
  if (device->forget(start))
    device->cleanUp([&] {
      device->drain(); // Queued work may still use the memory.
      device->tryToRelease(start);
    });
}

} // namespace tcc::runtime
