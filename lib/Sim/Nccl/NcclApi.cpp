// The entry points of NCCL.
//
// A communicator that does not block answers ncclInProgress to every call, and does the work only
// when it is polled. So a caller who forgets to poll gets a race or poison, and not good luck.

#include "Nccl/Batch.h"
#include "Nccl/Transport.h"

#include <unistd.h>

#include <cstring>
#include <random>
#include <set>
#include <thread>

using namespace tcc::sim;
using namespace tcc::sim::nccl;

struct ncclComm {
  /// Sends a message, and later hands those of all ranks to `then`.
  void begin(std::string message, std::function<void(const std::vector<std::string> &)> then) {
    demand(state == ncclSuccess, ncclInvalidUsage,
           "the communicator has failed, or its last call is still in progress");
    transport->send(std::move(message));
    whenReceived = std::move(then);
    state = ncclInProgress;
  }

  Device &device;
  int rank, size;
  bool blocks;
  std::unique_ptr<Transport> transport;
  std::mutex mutex;
  ncclResult_t state = ncclSuccess;
  std::function<void(const std::vector<std::string> &)> whenReceived;
  uint64_t collectives = 0;
};

namespace {

constexpr std::string_view kIdPrefix = "tcc-sim-ranks-";

/// The calls of the calling thread's open group.
struct OpenGroup {
  int depth = 0;
  std::map<ncclComm_t, std::vector<Call>> calls;
  std::vector<ncclComm_t> connecting;
};
thread_local OpenGroup openGroup;

template <typename Body> ncclResult_t libraryCall(Body body) noexcept {
  ncclResult_t status = ncclSuccess;
  CUresult result = guarded([&] {
    try {
      body();
    } catch (const Refusal<ncclResult_t> &refusal) {
      caller().lastFault = refusal.what();
      status = refusal.status;
    }
  });
  if (result == CUDA_SUCCESS)
    return status;
  return result == CUDA_ERROR_INVALID_VALUE ? ncclInvalidArgument
         : result == CUDA_ERROR_UNKNOWN     ? ncclRemoteError
                                            : ncclUnhandledCudaError;
}

ncclResult_t advance(ncclComm &comm) {
  std::scoped_lock lock(comm.mutex);
  if (comm.state != ncclInProgress)
    return comm.state;
  ncclResult_t status = libraryCall([&] {
    if (std::optional<std::vector<std::string>> messages = comm.transport->receive()) {
      comm.whenReceived(*messages);
      comm.state = ncclSuccess;
    }
  });
  return status == ncclSuccess ? comm.state : comm.state = status;
}

/// One thread may drive several ranks, so all advance in turn.
ncclResult_t settle(const std::vector<ncclComm_t> &comms) {
  for (;; std::this_thread::sleep_for(std::chrono::microseconds(200))) {
    ncclResult_t status = ncclSuccess;
    for (ncclComm_t comm : comms) {
      if (!comm->blocks)
        return ncclInProgress;
      if (ncclResult_t own = advance(*comm); own == ncclInProgress)
        status = own;
      else if (own != ncclSuccess)
        return own;
    }
    if (status == ncclSuccess)
      return status;
  }
}

void start(ncclComm &comm, std::vector<Call> calls) {
  std::scoped_lock lock(comm.mutex);
  withDevice(comm.device, [&](Device &device) {
    Batch batch(device, comm.rank, comm.size, std::move(calls));
    if (++comm.collectives == simulator().settings.stalledCollective)
      device.isStalled = true;
    if (device.isStalled)
      return;
    comm.begin(batch.message(), [batch, &device](const std::vector<std::string> &messages) {
      withDevice(device, [&](Device &) { batch.finish(messages); });
    });
  });
}

ncclResult_t add(ncclComm_t comm, const Call &call) {
  ncclGroupStart();
  ncclResult_t status = libraryCall([&] { openGroup.calls[&required(comm)].push_back(call); });
  ncclResult_t ended = ncclGroupEnd();
  return status == ncclSuccess ? ended : status;
}

uint64_t addressOf(const void *pointer) { return reinterpret_cast<uint64_t>(pointer); }

} // namespace

ncclResult_t ncclGetVersion(int *version) {
  return libraryCall([&] { required(version) = NCCL_VERSION_CODE; });
}

const char *ncclGetErrorString(ncclResult_t result) {
  constexpr std::array texts{
      "no error",         "a CUDA call failed", "a system call failed", "internal error",
      "invalid argument", "invalid usage",      "a remote rank failed", "in progress"};
  return static_cast<size_t>(result) < texts.size() ? texts[result] : "unknown result";
}

const char *ncclGetLastError(ncclComm_t) { return caller().lastFault.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  return libraryCall([&] {
    std::random_device random;
    std::string name = tcc::concatenate(kIdPrefix, random(), random(), random(), random());
    required(id) = {};
    name.copy(id->internal, name.size());
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *result, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  ncclGroupStart();
  ncclResult_t status = libraryCall([&] {
    std::string name(id.internal, strnlen(id.internal, sizeof id.internal));
    demand(name.starts_with(kIdPrefix) &&
               name.find_first_not_of("0123456789", kIdPrefix.size()) == std::string::npos,
           ncclInvalidArgument, "the id is not from ncclGetUniqueId");
    demand(rank >= 0 && rank < size, ncclInvalidArgument, "there is no rank ", rank, " of ", size);
    demand(!config || config->magic == ncclConfig_t(NCCL_CONFIG_INITIALIZER).magic,
           ncclInvalidArgument, "the configuration is not from NCCL_CONFIG_INITIALIZER");
    Device &device = currentDevice();
    ncclComm_t &comm = required(result);
    comm = new ncclComm{device, rank, size, !config || config->blocking != 0,
                        openTransport(name, rank, size)};
    // Each process simulates devices of its own.
    comm->begin(tcc::concatenate(getpid(), ":", device.ordinal),
                [](const std::vector<std::string> &devices) {
                  demand(std::set(devices.begin(), devices.end()).size() == devices.size(),
                         ncclInvalidUsage, "two ranks are on one device; see TCC_SIM_DEVICES");
                });
    openGroup.connecting.push_back(comm);
  });
  ncclResult_t ended = ncclGroupEnd();
  return status == ncclSuccess ? ended : status;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(comm, size, id, rank, nullptr);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
  return libraryCall([&] { required(state) = advance(required(comm)); });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return libraryCall([&] {
    demand(advance(required(comm)) == ncclSuccess, ncclInvalidUsage,
           "only an idle communicator can be finalized; abort it");
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm) {
    comm->transport->abort();
    comm->device.isStalled = false;
  }
  return ncclCommDestroy(comm);
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size) {
  return libraryCall([&] { required(size) = required(comm).size; });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
  return libraryCall([&] { required(rank) = required(comm).rank; });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *ordinal) {
  return libraryCall([&] { required(ordinal) = required(comm).device.ordinal; });
}

ncclResult_t ncclGroupStart() {
  ++openGroup.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  std::vector<ncclComm_t> started;
  ncclResult_t status = libraryCall([&] {
    demand(openGroup.depth > 0, ncclInvalidUsage, "no group is open");
    if (--openGroup.depth > 0)
      return;
    OpenGroup closed = std::exchange(openGroup, {});
    started = closed.connecting;
    for (auto &[comm, calls] : closed.calls) {
      start(*comm, std::move(calls));
      started.push_back(comm);
    }
  });
  return status == ncclSuccess ? settle(started) : status;
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  return add(comm,
             {Kind::AllReduce, addressOf(from), addressOf(to), count, type, operation, 0, stream});
}

ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                        ncclRedOp_t operation, int root, ncclComm_t comm, cudaStream_t stream) {
  return add(comm,
             {Kind::Reduce, addressOf(from), addressOf(to), count, type, operation, root, stream});
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  return add(comm, {Kind::ReduceScatter, addressOf(from), addressOf(to), count, type, operation, 0,
                    stream});
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return add(comm,
             {Kind::AllGather, addressOf(from), addressOf(to), count, type, ncclSum, 0, stream});
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return add(comm,
             {Kind::Broadcast, addressOf(from), addressOf(to), count, type, ncclSum, root, stream});
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add(comm, {Kind::Send, addressOf(from), 0, count, type, ncclSum, peer, stream});
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add(comm, {Kind::Recv, 0, addressOf(to), count, type, ncclSum, peer, stream});
}
