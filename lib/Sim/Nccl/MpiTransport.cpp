#include "Nccl/Transport.h"

#include <mpi.h>

#include <atomic>
#include <climits>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <stdexcept>

namespace tcc::sim::nccl {
namespace {

std::atomic<bool> hasAborted = false;

void check(int result) {
  if (result != MPI_SUCCESS)
    throw std::runtime_error("Open MPI reports error " + std::to_string(result));
}

/// MPI_Finalize waits for all ranks, so a process that fails leaves without it.
void finalizeAtExit(int status, void *) {
  int isFinalized = 0;
  MPI_Finalized(&isFinalized);
  if (status == 0 && !hasAborted && !isFinalized)
    MPI_Finalize();
}

void initialize() {
  int isInitialized = 0, provided = 0;
  MPI_Initialized(&isInitialized);
  if (isInitialized)
    return;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided));
  on_exit(finalizeAtExit, nullptr);
}

/// A round gathers the lengths, and then the messages.
class MpiTransport final : public Transport {
public:
  explicit MpiTransport(int rank) {
    static std::once_flag once;
    std::call_once(once, initialize);
    int size = 0;
    check(MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &ranks));
    check(MPI_Comm_set_errhandler(ranks, MPI_ERRORS_RETURN));
    check(MPI_Comm_size(ranks, &size));
    round->lengths.resize(size);
    round->offsets.resize(size);
  }

  ~MpiTransport() override {
    int isFinalized = 0;
    MPI_Finalized(&isFinalized);
    if (!hasAborted && !isFinalized)
      MPI_Comm_free(&ranks);
  }

  void send(std::string message) override {
    if (message.size() > INT_MAX / round->lengths.size())
      throw std::runtime_error("a simulated collective over Open MPI takes at most 2 GiB");
    round->own = std::move(message);
    round->ownLength = static_cast<int>(round->own.size());
    hasLengths = false;
    check(MPI_Iallgather(&round->ownLength, 1, MPI_INT, round->lengths.data(), 1, MPI_INT, ranks,
                         &request));
  }

  std::optional<std::vector<std::string>> receive() override {
    auto &[own, all, ownLength, lengths, offsets] = *round;
    if (!hasLengths && isDone()) {
      hasLengths = true;
      std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), 0);
      all.resize(offsets.back() + lengths.back());
      check(MPI_Iallgatherv(own.data(), ownLength, MPI_BYTE, all.data(), lengths.data(),
                            offsets.data(), MPI_BYTE, ranks, &request));
    }
    if (!hasLengths || !isDone())
      return std::nullopt;
    std::vector<std::string> messages(lengths.size());
    for (size_t rank = 0; rank < lengths.size(); ++rank)
      messages[rank] = all.substr(offsets[rank], lengths[rank]);
    return messages;
  }

  /// MPI cannot cancel a collective, so its buffers have to stay.
  void abort() noexcept override {
    hasAborted = true;
    [[maybe_unused]] Buffers *kept = round.release();
  }

private:
  struct Buffers {
    std::string own, all;
    int ownLength = 0;
    std::vector<int> lengths, offsets;
  };

  /// Open MPI moves data only while it is called, and a piece at a time.
  bool isDone() {
    constexpr int attempts = 64;
    int done = 0;
    for (int attempt = 0; attempt < attempts && !done; ++attempt)
      check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    return done != 0;
  }

  MPI_Comm ranks = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  std::unique_ptr<Buffers> round = std::make_unique<Buffers>();
  bool hasLengths = false;
};

} // namespace
} // namespace tcc::sim::nccl

tcc::sim::nccl::Transport *tcc_sim_open_mpi(int rank) {
  return new tcc::sim::nccl::MpiTransport(rank);
}
