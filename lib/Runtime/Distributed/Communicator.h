#pragma once

#include "Device.h"
#include "Rendezvous.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Support/DType.h"

#include <span>

struct ncclComm; // NOLINT(readability-identifier-naming)

namespace tcc::runtime {

/// An abi::Collective with its addresses.
struct Exchange {
  struct Piece {
    Address from, to;
    size_t fromBytes, toBytes;
    DType dtype;
  };

  abi::CollectiveKind kind;
  abi::RankReduction reduction;
  int root;
  std::span<const Piece> pieces;
};

/// One rank's end of an NCCL communicator. One thread at a time may use it, with the device's
/// context current. What NCCL reports is thrown as TCC_RANK_LOST.
class Communicator {
public:
  /// Connects to the other ranks. It never blocks in NCCL, so it can give up on them.
  Communicator(const Device &device, const Rendezvous &rendezvous);
  /// Uses the caller's ncclComm_t.
  Communicator(tcc_backend backend, void *borrowed, Seconds timeout);
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;
  ~Communicator();

  int rank() const { return ownRank; }
  int size() const { return rankCount; }
  int deviceOrdinal() const;

  /// Returns once the work is in `stream`.
  void queue(const Exchange &exchange, tcc_stream stream);
  /// Throws if NCCL has met an error in the background.
  void check() const;
  /// Makes the kernels that wait for other ranks return. Nothing else may be called after it.
  void abort() noexcept;

private:
  struct Library;

  int add(const Exchange &exchange, const Exchange::Piece &piece, tcc_stream stream) const;
  int addShards(const Exchange &exchange, const Exchange::Piece &piece, tcc_stream stream) const;
  /// Takes an ncclResult_t, and waits for as long as it says that the call is in progress.
  void finish(int result, std::string_view action) const;

  std::unique_ptr<Library> nccl;
  ncclComm *handle = nullptr;
  bool isOwned;
  Seconds timeout;
  int ownRank = 0, rankCount = 1;
};

/// The message for a collective that has made no progress for this long.
std::string describeSilence(Seconds timeout);

} // namespace tcc::runtime
