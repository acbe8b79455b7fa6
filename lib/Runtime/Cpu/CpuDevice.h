#pragma once

#include "Device.h"

namespace tcc::runtime {

/// The host itself. It has no streams: all work is done when the function that asks for it returns.
class CpuDevice final : public Device {
public:
  CpuDevice();
  ~CpuDevice() override { releaseAll(); }

  tcc_backend backend() const override { return TCC_BACKEND_CPU; }
  int arch() const override { return static_cast<int>(level); }
  int ordinal() const override { return 0; }
  const std::string &description() const override { return fullName; }

  void synchronize(tcc_stream) const override {}
  void synchronizeAllStreams() const override {}
  void copy(Address to, Address from, size_t bytes, tcc_stream) const override;
  void fill(Address to, uint8_t value, size_t bytes, tcc_stream) const override;
  void store(Address to, uint64_t word, tcc_stream) const override;
  void drain() const noexcept override {}

  std::unique_ptr<Event> createEvent(Event::Use use) const override;
  std::unique_ptr<Queue> createQueue() const override;
  std::unique_ptr<Kernels> loadKernels(const abi::Program &program,
                                       const KernelOptions &options) const override;
  std::unique_ptr<Replayer> createReplayer() const override { return nullptr; }
  bool isCapturing(tcc_stream) const override { return false; }

  /// Aligned as all device memory is. std::free takes it back.
  static void *allocateOnHost(size_t bytes, std::string_view purpose);

protected:
  void enter() const override {}
  bool tryToEnter() const noexcept override { return true; }
  void leave() const noexcept override {}
  int relaxCapture() const noexcept override { return 0; }
  void restoreCapture(int) const noexcept override {}
  Address obtain(size_t bytes, std::string_view purpose, Side) const override {
    return toAddress(allocateOnHost(bytes, purpose));
  }
  void release(Address address, Side) const override;
  void queueUpload(Address to, const void *from, size_t bytes, tcc_stream stream) const override {
    copy(to, toAddress(from), bytes, stream);
  }
  void queueDownload(void *to, Address from, size_t bytes, tcc_stream stream) const override {
    copy(toAddress(to), from, bytes, stream);
  }

private:
  abi::CpuLevel level;
  std::string fullName;
};

} // namespace tcc::runtime
