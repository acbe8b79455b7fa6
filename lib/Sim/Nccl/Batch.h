// The calls that one rank makes between ncclGroupStart and ncclGroupEnd.
#pragma once

#include "Driver/Simulator.h"
#include "Refusal.h"

#include <nccl.h>

namespace tcc::sim::nccl {

enum class Kind : uint8_t { AllReduce, Reduce, ReduceScatter, AllGather, Broadcast, Send, Recv };

struct Call {
  Kind kind;
  uint64_t from, to;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t operation;
  int peer; ///< Or the root.
  CUstream stream;
};

/// The device's mutex must be held in every call.
class Batch {
public:
  /// Checks the calls, and throws a Refusal or a Fault.
  Batch(Device &device, int rank, int size, std::vector<Call> calls);

  /// What this rank gives the others.
  std::string message() const;
  /// Writes the results, given every rank's message. Only now does the work count as queued.
  void finish(const std::vector<std::string> &messages) const;

private:
  Range sourceOf(const Call &call) const;
  Range destinationOf(const Call &call) const;
  std::byte *hostOf(Range range) const;
  /// What all ranks must agree on.
  std::string signature() const;

  Device &device;
  int rank, size;
  std::vector<Call> calls;
};

} // namespace tcc::sim::nccl
