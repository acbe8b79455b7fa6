/// What the simulator's copy of each of NVIDIA's libraries is made of. A new library is one source
/// file, whose functions are exported if their names start with "cu".
#pragma once

#include "Driver/Simulator.h"
#include "Refusal.h"

namespace tcc::sim {

/// A library's name, and its statuses for the driver's faults. Success is 0.
template <typename Status> struct Library {
  const char *name;
  Status invalidValue, outOfMemory, notInitialized, executionFailed;

  /// Runs the body of an entry point, and turns its refusals and faults into a status and a
  /// message.
  template <typename Body> Status call(Body body) const noexcept {
    auto status = static_cast<Status>(0);
    CUresult result = guarded([&] {
      try {
        body();
      } catch (const Refusal<Status> &refusal) {
        caller().lastFault = concatenate(name, ": ", refusal.what());
        status = refusal.status;
      }
    });
    switch (result) {
    case CUDA_SUCCESS:
      return status;
    case CUDA_ERROR_INVALID_VALUE:
      return invalidValue;
    case CUDA_ERROR_OUT_OF_MEMORY:
      return outOfMemory;
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_INVALID_CONTEXT:
      return notInitialized;
    default:
      return executionFailed;
    }
  }
};

/// One run of a routine: bind its memory, enqueue it, compute on the host, and count it.
struct RoutineRun {
  /// Where the host has these bytes. It faults unless they lie in one allocation.
  std::byte *bindMemory(std::string_view name, uint64_t address, uint64_t bytes, bool writes) {
    uses.push_back({{address, address + bytes}, writes});
    try {
      return device.memory.holding(address, bytes, CUDA_ERROR_ILLEGAL_ADDRESS).hostAt(address);
    } catch (const Fault &error) {
      fault(error.status, routine, ": ", name, ": ", error.what());
    }
  }

  /// Faults if the bound memory races with another stream's work.
  void enqueue(Stream &stream) const { device.context().streams.enqueue(stream, routine, uses); }

  void count(uint64_t matmulFlops, uint64_t bytes) const {
    Counters counters;
    counters[Counter::LibraryCalls] = 1;
    counters[Counter::MatmulFlops] = matmulFlops;
    counters[Counter::LibraryBytes] = bytes;
    ledger().record(routine, counters, ledger().measurements());
  }

  Device &device;
  const char *routine;
  std::vector<Use> uses;
};

} // namespace tcc::sim
