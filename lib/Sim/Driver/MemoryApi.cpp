// The driver's entry points for allocating, copying and filling memory.

#include "Driver/Simulator.h"

#include <cstring>

using namespace tcc::sim;

namespace {

uint64_t addressOf(const void *pointer) { return reinterpret_cast<uint64_t>(pointer); }

void checkAllocation(Device &device, size_t bytes) {
  device.checkSafeDuringCapture("allocating memory");
  check(bytes != 0, CUDA_ERROR_INVALID_VALUE, "cannot allocate 0 bytes");
}

/// Returns the allocation's size.
uint64_t release(Device &device, uint64_t address, Allocation::Kind kind) {
  device.checkSafeDuringCapture("freeing memory");
  Allocation *allocation = device.memory.find(address);
  check(allocation && allocation->range.begin == address && allocation->kind == kind,
        CUDA_ERROR_INVALID_VALUE, Hex{address}, " is not the start of an allocation of device ",
        device.ordinal);
  uint64_t bytes = allocation->range.bytes();
  device.context().streams.hostWaitsForAll();
  device.memory.release(address);
  return bytes;
}

/// One end of a copy.
struct End {
  std::byte *bytes;
  std::optional<Range> range; ///< Unless it is pageable host memory.
  bool isOnHost;
};

End endOf(Device &device, CUdeviceptr address, size_t bytes) {
  Allocation &allocation = device.memory.holding(address, bytes, CUDA_ERROR_INVALID_VALUE);
  return {allocation.hostAt(address), Range{address, address + bytes},
          allocation.kind == Allocation::PinnedHost};
}

End endOf(Device &device, const void *pointer, size_t bytes) {
  uint64_t address = addressOf(pointer);
  check(pointer && DeviceMemory::deviceOf(address) < 0, CUDA_ERROR_INVALID_VALUE, Hex{address},
        " is no host memory");
  if (device.memory.find(address))
    return endOf(device, CUdeviceptr{address}, bytes);
  return {static_cast<std::byte *>(const_cast<void *>(pointer)), std::nullopt, true};
}

/// An address that may be the host's or the device's.
struct EitherEnd {
  CUdeviceptr address;
};

End endOf(Device &device, EitherEnd end, size_t bytes) {
  if (DeviceMemory::deviceOf(end.address) >= 0)
    return endOf(device, end.address, bytes);
  return endOf(device, std::bit_cast<const void *>(end.address), bytes);
}

/// The two ends of a copy, in that order.
template <typename To, typename From>
std::pair<End, End> endsOf(Device &device, To destination, From source, size_t bytes) {
  End to = endOf(device, destination, bytes);
  End from = endOf(device, source, bytes);
  check(!to.range || !from.range || !to.range->overlaps(*from.range), CUDA_ERROR_INVALID_VALUE,
        "the two ends of a copy overlap");
  return {to, from};
}

/// Even a synchronous call waits for the copy only if it ends on the host or starts in pinned
/// memory, as the driver's documentation says.
void runCopy(Streams &streams, Stream &stream, const End &to, const End &from, size_t bytes,
             bool isAsync) {
  std::vector<Use> uses;
  if (from.range)
    uses.push_back({*from.range, false});
  if (to.range)
    uses.push_back({*to.range, true});

  if (!isAsync && from.isOnHost)
    streams.hostWaitsFor(streams.position(stream));
  streams.enqueue(stream, "a copy", uses);
  if (from.isOnHost && from.range)
    streams.deliverNow({from.bytes, bytes});
  if (to.isOnHost && to.range)
    streams.deliverNow({to.bytes, bytes});
  if (isAsync && to.isOnHost && to.range)
    return streams.deliverLater(stream, to.bytes, {from.bytes, bytes});
  if (to.isOnHost || (!isAsync && from.isOnHost && from.range))
    streams.hostWaitsFor(streams.position(stream));
  std::memmove(to.bytes, from.bytes, bytes);
}

/// Without a stream the copy is one of the synchronous calls.
template <typename To, typename From>
CUresult copy(To destination, From source, size_t bytes, std::optional<CUstream> handle) {
  return onCurrentDevice([&](Device &device) {
    Capture *capture = device.stream(handle.value_or(nullptr)).capture.get();
    if (bytes == 0)
      return;
    if (!handle)
      device.checkSafeDuringCapture("a synchronous copy");
    if (auto [to, from] = endsOf(device, destination, source, bytes);
        capture && !(to.range && from.range))
      capture->refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                      "a copy to or from pageable memory cannot be captured");
    device.submit(handle.value_or(nullptr), [=, &device](Stream &stream) {
      auto [to, from] = endsOf(device, destination, source, bytes); // A graph may outlive them.
      runCopy(device.context().streams, stream, to, from, bytes, handle.has_value());
    });
  });
}

template <typename Element>
CUresult fill(CUdeviceptr address, Element value, size_t count, CUstream handle) {
  return onCurrentDevice([&](Device &device) {
    device.stream(handle);
    if (count == 0)
      return;
    check(address % sizeof(Element) == 0 && count <= SIZE_MAX / sizeof(Element),
          CUDA_ERROR_INVALID_VALUE, "a fill at ", Hex{address}, " is misaligned or too long");
    size_t bytes = count * sizeof(Element);
    endOf(device, address, bytes); // A capture checks it at once too.
    device.submit(handle, [=, &device](Stream &stream) {
      auto *first = reinterpret_cast<Element *>(endOf(device, address, bytes).bytes);
      device.context().streams.enqueue(stream, "a fill",
                                       std::array{Use{{address, address + bytes}, true}});
      std::fill_n(first, count, value);
    });
  });
}

/// What can be asked about a pointer, from any context.
struct PointerFacts {
  Device *device = nullptr;
  Range range;
  bool isOnHost = false;
};

PointerFacts factsOf(CUdeviceptr address) {
  PointerFacts facts;
  facts.device = findDevice([&](Device &device) {
    Allocation *allocation = device.memory.find(address);
    if (allocation)
      facts = {&device, allocation->range, allocation->kind == Allocation::PinnedHost};
    return allocation != nullptr;
  });
  return facts;
}

void writeAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address,
                    const PointerFacts &facts) {
  auto put = [&]<typename T>(T value) { required(static_cast<T *>(data)) = value; };
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_CONTEXT:
    return put(reinterpret_cast<CUcontext>(facts.device));
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    if (!facts.device)
      return put(0U);
    return put(unsigned{facts.isOnHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE});
  case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    return put(facts.device ? address : 0);
  case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    return put(std::bit_cast<void *>(facts.isOnHost ? address : 0));
  case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    return put(0U);
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    return put(facts.device ? facts.device->ordinal : int{CU_DEVICE_INVALID});
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    return put(CUdeviceptr{facts.range.begin});
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    return put(size_t{facts.range.bytes()});
  default:
    fault(CUDA_ERROR_INVALID_VALUE, "the simulator does not know pointer attribute ", attribute);
  }
}

} // namespace

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return onCurrentDevice([&](Device &device) {
    checkAllocation(device, bytes);
    CUdeviceptr &result = required(address);
    uint64_t available = simulator().settings.architecture.memoryBytes - device.allocatedBytes;
    check(bytes <= available, CUDA_ERROR_OUT_OF_MEMORY, "cannot allocate ", bytes,
          " bytes; device ", device.ordinal, " has ", available, " free");
    result = device.memory.allocate(bytes, Allocation::Device).range.begin;
    device.allocatedBytes += bytes;
    ledger().allocated(bytes);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return releasing([&] {
    return onCurrentDevice([&](Device &device) {
      uint64_t bytes = address == 0 ? 0 : release(device, address, Allocation::Device);
      device.allocatedBytes -= bytes;
      ledger().freed(bytes);
    });
  });
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned /*flags*/) {
  return onCurrentDevice([&](Device &device) {
    checkAllocation(device, bytes);
    void *&result = required(pointer);
    result = device.memory.allocate(bytes, Allocation::PinnedHost).contents->data();
  });
}

CUresult cuMemAllocHost(void **pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

CUresult cuMemFreeHost(void *pointer) {
  return releasing([&] {
    return onCurrentDevice([&](Device &device) {
      if (pointer)
        release(device, addressOf(pointer), Allocation::PinnedHost);
    });
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *pointer, unsigned flags) {
  return onCurrentDevice([&](Device &device) {
    check(flags == 0 && endOf(device, pointer, 1).range, CUDA_ERROR_INVALID_VALUE,
          "the memory is not pinned, or the flags are not 0");
    required(address) = addressOf(pointer);
  });
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
  return onCurrentDevice([&](Device &device) {
    required(total) = simulator().settings.architecture.memoryBytes;
    required(available) = *total - device.allocatedBytes;
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
  return guarded([&] {
    currentDevice();
    PointerFacts facts = factsOf(address);
    check(facts.device, CUDA_ERROR_NOT_FOUND, Hex{address}, " is in no allocation");
    if (base)
      *base = facts.range.begin;
    if (bytes)
      *bytes = facts.range.bytes();
  });
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
  return guarded([&] {
    PointerFacts facts = factsOf(address);
    check(facts.device, CUDA_ERROR_INVALID_VALUE, Hex{address}, " is in no allocation");
    writeAttribute(data, attribute, address, facts);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr address) {
  return guarded([&] {
    PointerFacts facts = factsOf(address);
    for (unsigned index = 0; index < count; ++index)
      writeAttribute((&required(data))[index], (&required(attributes))[index], address, facts);
  });
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return copy(EitherEnd{to}, EitherEnd{from}, bytes, std::nullopt);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  return copy(to, from, bytes, std::nullopt);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  return copy(to, from, bytes, std::nullopt);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return copy(to, from, bytes, std::nullopt);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(EitherEnd{to}, EitherEnd{from}, bytes, stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  return copy(to, from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to, from, bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to, from, bytes, stream);
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t count) {
  return fill(address, value, count, nullptr);
}

CUresult cuMemsetD16(CUdeviceptr address, unsigned short value, size_t count) {
  return fill(address, value, count, nullptr);
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned value, size_t count) {
  return fill(address, value, count, nullptr);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  return fill(address, value, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr address, unsigned short value, size_t count,
                          CUstream stream) {
  return fill(address, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  return fill(address, value, count, stream);
}
