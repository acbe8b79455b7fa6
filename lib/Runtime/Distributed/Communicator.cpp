#include "Communicator.h"

#include "Cuda/Libraries.h"
#include "Failure.h"

#include <nccl.h>

#include <array>
#include <thread>

namespace tcc::runtime {
namespace {

using enum abi::CollectiveKind;

ncclDataType_t ncclTypeOf(DType type) {
  switch (type) {
  case DType::U8:
    return ncclUint8;
  case DType::I8:
    return ncclInt8;
  case DType::I32:
    return ncclInt32;
  case DType::I64:
    return ncclInt64;
  case DType::F16:
    return ncclFloat16;
  case DType::BF16:
    return ncclBfloat16;
  case DType::F32:
    return ncclFloat32;
  case DType::F64:
    return ncclFloat64;
  default:
    failWith(TCC_INTERNAL_ERROR, "NCCL cannot combine elements of ", nameOf(type));
  }
}

ncclRedOp_t ncclOperationOf(abi::RankReduction reduction) {
  constexpr std::array operations = {ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg};
  return operations.at(static_cast<size_t>(reduction));
}

} // namespace

struct Communicator::Library {
  SharedLibrary library;
  TCC_IMPORT(ncclGetUniqueId);
  TCC_IMPORT(ncclCommInitRankConfig);
  TCC_IMPORT(ncclCommFinalize);
  TCC_IMPORT(ncclCommDestroy);
  TCC_IMPORT(ncclCommAbort);
  TCC_IMPORT(ncclCommGetAsyncError);
  TCC_IMPORT(ncclCommCount);
  TCC_IMPORT(ncclCommUserRank);
  TCC_IMPORT(ncclCommCuDevice);
  TCC_IMPORT(ncclGetErrorString);
  TCC_IMPORT(ncclGetLastError);
  TCC_IMPORT(ncclGroupStart);
  TCC_IMPORT(ncclGroupEnd);
  TCC_IMPORT(ncclAllReduce);
  TCC_IMPORT(ncclAllGather);
  TCC_IMPORT(ncclReduceScatter);
  TCC_IMPORT(ncclReduce);
  TCC_IMPORT(ncclBroadcast);
  TCC_IMPORT(ncclSend);
  TCC_IMPORT(ncclRecv);

  static std::unique_ptr<Library> load(tcc_backend backend) {
    return failingWith(TCC_NO_DEVICE, [&] { return std::make_unique<Library>(loadNccl(backend)); });
  }
};

std::string describeSilence(Seconds timeout) {
  return concatenate("the other ranks did not answer within ", timeout.count(),
                     " s; one may have died, or made other calls. TCC_TIMEOUT sets that limit");
}

Communicator::Communicator(const Device &device, const Rendezvous &rendezvous)
    : nccl(Library::load(device.backend())), isOwned(true), timeout(rendezvous.timeout),
      ownRank(rendezvous.rank), rankCount(rendezvous.size) {
  ncclUniqueId id{};
  if (ownRank == 0)
    finish(nccl->ncclGetUniqueId(&id), "start");
  std::string shared = rendezvous.share({id.internal, sizeof id.internal});
  if (shared.size() != sizeof id.internal)
    failWith(TCC_RANK_LOST, "rank 0 left while the ranks were meeting");
  shared.copy(id.internal, shared.size());

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  try {
    finish(nccl->ncclCommInitRankConfig(&handle, rankCount, id, ownRank, &config),
           "connect the ranks");
  } catch (...) {
    abort();
    throw;
  }
}

Communicator::Communicator(tcc_backend backend, void *borrowed, Seconds timeout)
    : nccl(Library::load(backend)), handle(static_cast<ncclComm_t>(borrowed)), isOwned(false),
      timeout(timeout) {
  require(nccl->ncclCommCount(handle, &rankCount) == ncclSuccess &&
              nccl->ncclCommUserRank(handle, &ownRank) == ncclSuccess,
          "NCCL does not accept the communicator");
}

Communicator::~Communicator() {
  if (!handle || !isOwned)
    return;
  try {
    finish(nccl->ncclCommFinalize(handle), "disconnect");
    nccl->ncclCommDestroy(handle);
  } catch (const std::exception &) {
    abort();
  }
}

int Communicator::deviceOrdinal() const {
  int ordinal = 0;
  finish(nccl->ncclCommCuDevice(handle, &ordinal), "find the communicator's device");
  return ordinal;
}

void Communicator::abort() noexcept {
  if (handle)
    nccl->ncclCommAbort(std::exchange(handle, nullptr));
}

void Communicator::finish(int result, std::string_view action) const {
  auto state = static_cast<ncclResult_t>(result);
  for (auto start = std::chrono::steady_clock::now(); state == ncclInProgress;) {
    if (ncclResult_t refusal = nccl->ncclCommGetAsyncError(handle, &state); refusal != ncclSuccess)
      state = refusal;
    if (state != ncclInProgress)
      break;
    Seconds waited = std::chrono::steady_clock::now() - start;
    if (waited > timeout)
      failWith(TCC_RANK_LOST, describeSilence(timeout));
    // A launch takes microseconds, and a connection may take minutes.
    if (waited < std::chrono::milliseconds(1))
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(std::min<Seconds>(waited / 8, std::chrono::milliseconds(10)));
  }
  if (state == ncclSuccess)
    return;
  std::string_view detail = nccl->ncclGetLastError(nullptr);
  failWith(TCC_RANK_LOST, "NCCL cannot ", action, ": ", nccl->ncclGetErrorString(state),
           detail.empty() ? "" : ": ", detail);
}

void Communicator::check() const {
  ncclResult_t state = ncclSuccess;
  nccl->ncclCommGetAsyncError(handle, &state);
  finish(state == ncclInProgress ? ncclSuccess : state, "reach the other ranks");
}

void Communicator::queue(const Exchange &exchange, tcc_stream stream) {
  finish(nccl->ncclGroupStart(), "start a collective");
  int result = ncclSuccess;
  for (const Exchange::Piece &piece : exchange.pieces)
    if (std::max(piece.fromBytes, piece.toBytes) > 0 &&
        (result == ncclSuccess || result == ncclInProgress))
      result = add(exchange, piece, stream);
  int ended = nccl->ncclGroupEnd(); // Even after a failure, or the thread's group would stay open.
  finish(result == ncclSuccess || result == ncclInProgress ? ended : result, "run a collective");
}

// What is only moved goes as bytes, so it may be of any type.
int Communicator::add(const Exchange &exchange, const Exchange::Piece &piece,
                      tcc_stream stream) const {
  void *from = toPointer(piece.from), *to = toPointer(piece.to);
  size_t count = piece.toBytes / byteWidth(piece.dtype);
  ncclRedOp_t operation = ncclOperationOf(exchange.reduction);
  switch (exchange.kind) {
  case AllReduce:
    return nccl->ncclAllReduce(from, to, count, ncclTypeOf(piece.dtype), operation, handle, stream);
  case ReduceScatter:
    return nccl->ncclReduceScatter(from, to, count, ncclTypeOf(piece.dtype), operation, handle,
                                   stream);
  case AllGather:
    return nccl->ncclAllGather(from, to, piece.fromBytes, ncclUint8, handle, stream);
  case Broadcast:
    return nccl->ncclBroadcast(from, to, piece.toBytes, ncclUint8, exchange.root, handle, stream);
  case ReduceShards:
  case GatherShards:
  case Unshard:
    return addShards(exchange, piece, stream);
  case AllToAll:
    break;
  }
  size_t each = piece.fromBytes / rankCount;
  int result = ncclSuccess;
  for (int peer = 0; peer < rankCount && result == ncclSuccess; ++peer) {
    result =
        nccl->ncclSend(toPointer(piece.from + peer * each), each, ncclUint8, peer, handle, stream);
    if (result == ncclSuccess)
      result =
          nccl->ncclRecv(toPointer(piece.to + peer * each), each, ncclUint8, peer, handle, stream);
  }
  return result;
}

int Communicator::addShards(const Exchange &exchange, const Exchange::Piece &piece,
                            tcc_stream stream) const {
  int64_t width = byteWidth(piece.dtype);
  int64_t elements = static_cast<int64_t>(std::max(piece.fromBytes, piece.toBytes)) / width;
  bool reduces = exchange.kind == ReduceShards;
  ncclRedOp_t operation = ncclOperationOf(exchange.reduction);
  auto at = [&](Address whole, abi::Shard shard) { return toPointer(whole + shard.start * width); };
  abi::Shard own = abi::shardOf(elements, ownRank, rankCount);
  void *sent = exchange.kind == Unshard ? toPointer(piece.from) : at(piece.from, own);
  if (abi::shardOf(elements, 0, rankCount).count * rankCount == elements)
    return reduces ? nccl->ncclReduceScatter(toPointer(piece.from), toPointer(piece.to), own.count,
                                             ncclTypeOf(piece.dtype), operation, handle, stream)
                   : nccl->ncclAllGather(sent, toPointer(piece.to), own.count * width, ncclUint8,
                                         handle, stream);

  // Those two need equal parts, so here each rank in turn is the root of its own.
  int result = ncclSuccess;
  for (int root = 0; root < rankCount && result == ncclSuccess; ++root) {
    abi::Shard shard = abi::shardOf(elements, root, rankCount);
    if (shard.count == 0)
      break;
    result =
        reduces
            ? nccl->ncclReduce(at(piece.from, shard),
                               root == ownRank ? toPointer(piece.to) : nullptr, shard.count,
                               ncclTypeOf(piece.dtype), operation, root, handle, stream)
            : nccl->ncclBroadcast(root == ownRank ? sent : at(piece.to, shard), at(piece.to, shard),
                                  shard.count * width, ncclUint8, root, handle, stream);
  }
  return result;
}

} // namespace tcc::runtime
