#include "CpuDevice.h"

#include "Failure.h"
#include "Processor.h"

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <sys/mman.h>

namespace tcc::runtime {
namespace {

class CpuEvent : public Event {
public:
  void record(tcc_stream) override { time = std::chrono::steady_clock::now(); }
  void precede(tcc_stream) const override {}
  bool isReached() const override { return true; }
  double secondsSince(const Event &start) const override {
    return std::chrono::duration<double>(time - static_cast<const CpuEvent &>(start).time).count();
  }

private:
  std::chrono::steady_clock::time_point time;
};

class CpuQueue : public Queue {
public:
  tcc_stream stream() const override { return nullptr; }
  void drain() const noexcept override {}
};

} // namespace

std::shared_ptr<Device> openCpuDevice() { return std::make_shared<CpuDevice>(); }

CpuDevice::CpuDevice()
    : level(chooseCpuLevel()), fullName(concatenate(processorName(), " (", nameOf(level), ")")) {}

void *CpuDevice::allocateOnHost(size_t bytes, std::string_view purpose) {
  constexpr size_t hugePage = 2 << 20;
  void *memory = nullptr;
  if (posix_memalign(&memory, bytes >= hugePage ? hugePage : abi::workspaceAlignment, bytes) != 0)
    failWith(TCC_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes for ", purpose,
             ": the host is out of memory");
  // A matrix's rows would otherwise each miss the translation cache. It is only advice.
  if (bytes >= hugePage)
    madvise(memory, bytes / hugePage * hugePage, MADV_HUGEPAGE);
  return memory;
}

void CpuDevice::release(Address address, Side) const { std::free(toPointer(address)); }

void CpuDevice::copy(Address to, Address from, size_t bytes, tcc_stream) const {
  if (bytes > 0)
    std::memmove(toPointer(to), toPointer(from), bytes);
}

void CpuDevice::fill(Address to, uint8_t value, size_t bytes, tcc_stream) const {
  if (bytes > 0)
    std::memset(toPointer(to), value, bytes);
}

void CpuDevice::store(Address to, uint64_t word, tcc_stream stream) const {
  copy(to, toAddress(&word), sizeof word, stream);
}

std::unique_ptr<Event> CpuDevice::createEvent(Event::Use) const {
  return std::make_unique<CpuEvent>();
}

std::unique_ptr<Queue> CpuDevice::createQueue() const { return std::make_unique<CpuQueue>(); }

} // namespace tcc::runtime
