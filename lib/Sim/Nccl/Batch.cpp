#include "Nccl/Batch.h"

#include "Blas/Elements.h"

namespace tcc::sim::nccl {
namespace {

using blas::loadAs;
using blas::storeAs;

constexpr std::array kNames{"ncclAllReduce", "ncclReduce", "ncclReduceScatter", "ncclAllGather",
                            "ncclBroadcast", "ncclSend",   "ncclRecv"};

const char *nameOf(const Call &call) { return kNames[static_cast<size_t>(call.kind)]; }
bool isPointToPoint(const Call &call) { return call.kind == Kind::Send || call.kind == Kind::Recv; }

uint64_t widthOf(ncclDataType_t type) {
  constexpr std::array<uint64_t, 10> widths{1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  demand(static_cast<size_t>(type) < widths.size(), ncclInvalidArgument,
         "the simulator has no ncclDataType_t ", type);
  return widths[type];
}

/// A message is a list of fields, each after its length.
void append(std::string &message, std::string_view field) {
  uint64_t length = field.size();
  message.append(reinterpret_cast<const char *>(&length), sizeof length).append(field);
}

std::string_view takeField(std::string_view &message) {
  auto length = loadAs<uint64_t>(reinterpret_cast<const std::byte *>(message.data()), 0);
  std::string_view field = message.substr(sizeof length, length);
  message.remove_prefix(sizeof length + length);
  return field;
}

template <typename T> T combine(ncclRedOp_t operation, T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (operation) {
  case ncclProd:
    return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
  case ncclMax:
    return std::max(a, b);
  case ncclMin:
    return std::min(a, b);
  default:
    return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  }
}

/// As a ring does it, each partial result is rounded to the stored type. An average of floats
/// scales the terms first.
template <typename T>
void reduceAs(const Call &call, std::span<const std::string_view> terms, std::byte *to) {
  constexpr bool isInteger = std::is_integral_v<T>;
  int32_t narrow = call.type == ncclFloat16 ? CUDA_R_16F : CUDA_R_16BF;
  bool isNarrow = widthOf(call.type) == 2;
  auto read = [&](const void *from, uint64_t index) {
    const auto *bytes = static_cast<const std::byte *>(from);
    return isNarrow ? static_cast<T>(blas::load<float>(narrow, bytes, index))
                    : loadAs<T>(bytes, index);
  };
  auto ranks = static_cast<T>(terms.size());
  for (uint64_t index = 0; index < call.count; ++index) {
    for (size_t rank = 0; rank < terms.size(); ++rank) {
      T value = read(std::as_bytes(std::span(terms[rank])).data(), index);
      if (call.operation == ncclAvg && !isInteger)
        value *= 1 / ranks;
      if (rank > 0)
        value = combine(call.operation, read(to, index), value);
      if (call.operation == ncclAvg && isInteger && rank + 1 == terms.size())
        value /= ranks;
      if (isNarrow)
        blas::store(narrow, to, index, static_cast<float>(value));
      else
        storeAs(to, index, value);
    }
  }
}

void reduce(const Call &call, std::span<const std::string_view> terms, std::byte *to) {
  constexpr std::array byType{reduceAs<int8_t>,   reduceAs<uint8_t>, reduceAs<int32_t>,
                              reduceAs<uint32_t>, reduceAs<int64_t>, reduceAs<uint64_t>,
                              reduceAs<float>,    reduceAs<float>,   reduceAs<double>,
                              reduceAs<float>};
  byType[call.type](call, terms, to);
}

} // namespace

Batch::Batch(Device &device, int rank, int size, std::vector<Call> all)
    : device(device), rank(rank), size(size), calls(std::move(all)) {
  for (const Call &call : calls) {
    demand(call.peer >= 0 && call.peer < size, ncclInvalidArgument, nameOf(call),
           ": there is no rank ", call.peer);
    demand(call.operation < ncclNumOps, ncclInvalidArgument, "unknown reduction");
    demand(!device.stream(call.stream).capture, ncclInvalidUsage,
           "the simulator cannot capture a collective");
    Range from = sourceOf(call), to = destinationOf(call);
    hostOf(from);
    hostOf(to);
    demand((from.begin | to.begin) % widthOf(call.type) == 0, ncclInvalidArgument, nameOf(call),
           ": a buffer is not aligned to its elements");
    uint64_t ownPart = rank * call.count * widthOf(call.type);
    bool isInPlace = from.begin + (call.kind == Kind::ReduceScatter ? ownPart : 0) ==
                     to.begin + (call.kind == Kind::AllGather ? ownPart : 0);
    demand(isInPlace || !from.overlaps(to), ncclInvalidArgument, nameOf(call),
           ": the buffers overlap without being in place");
    for (const Call &other : calls)
      demand(&other == &call ||
                 (!to.overlaps(sourceOf(other)) && !to.overlaps(destinationOf(other))),
             ncclInvalidUsage, nameOf(call), " writes what ", nameOf(other), " of its group uses");
  }
}

Range Batch::sourceOf(const Call &call) const {
  if (call.kind == Kind::Recv || (call.kind == Kind::Broadcast && call.peer != rank))
    return {};
  uint64_t parts = call.kind == Kind::ReduceScatter ? size : 1;
  return {call.from, call.from + parts * call.count * widthOf(call.type)};
}

Range Batch::destinationOf(const Call &call) const {
  if (call.kind == Kind::Send || (call.kind == Kind::Reduce && call.peer != rank))
    return {};
  uint64_t parts = call.kind == Kind::AllGather ? size : 1;
  return {call.to, call.to + parts * call.count * widthOf(call.type)};
}

std::byte *Batch::hostOf(Range range) const {
  if (range.bytes() == 0)
    return nullptr;
  return device.memory.holding(range.begin, range.bytes(), CUDA_ERROR_ILLEGAL_ADDRESS)
      .hostAt(range.begin);
}

std::string Batch::signature() const {
  std::string text;
  for (const Call &call : calls)
    if (!isPointToPoint(call))
      text += concatenate(nameOf(call), "(count ", call.count, ", type ", call.type, ", operation ",
                          call.operation, ", root ", call.peer, ") ");
  return text;
}

// The signature, a field for each collective, and then one with the sends to each rank.
std::string Batch::message() const {
  std::string message;
  std::vector<std::string> sends(size);
  append(message, signature());
  for (const Call &call : calls) {
    Range from = sourceOf(call);
    if (call.kind != Kind::Recv)
      append(call.kind == Kind::Send ? sends[call.peer] : message,
             {reinterpret_cast<const char *>(hostOf(from)), from.bytes()});
  }
  for (const std::string &toOne : sends)
    append(message, toOne);
  return message;
}

void Batch::finish(const std::vector<std::string> &messages) const {
  constexpr size_t kShown = 300;
  std::vector<std::string_view> rest(messages.begin(), messages.end()), parts(size);
  std::string own = signature();
  for (int other = 0; other < size; ++other) {
    std::string_view theirs = takeField(rest[other]);
    demand(theirs == own, ncclInvalidUsage, "rank ", rank, " calls ", own.substr(0, kShown),
           "while rank ", other, " calls ", theirs.substr(0, kShown));
  }

  for (const Call &call : calls) {
    std::array<Use, 2> uses{{{sourceOf(call), false}, {destinationOf(call), true}}};
    device.context().streams.enqueue(device.stream(call.stream), nameOf(call), uses);
    if (isPointToPoint(call))
      continue;
    std::ranges::transform(rest, parts.begin(), takeField);
    std::byte *to = hostOf(destinationOf(call));
    uint64_t bytes = call.count * widthOf(call.type);
    if (!to)
      continue;
    if (call.kind == Kind::Broadcast) {
      std::memcpy(to, parts[call.peer].data(), bytes);
    } else if (call.kind == Kind::AllGather) {
      for (int other = 0; other < size; ++other)
        std::memcpy(to + other * bytes, parts[other].data(), bytes);
    } else {
      for (std::string_view &part : parts)
        part.remove_prefix(call.kind == Kind::ReduceScatter ? rank * bytes : 0);
      reduce(call, std::span(parts).subspan(isPlanted(Planted::Collective) ? 1 : 0), to);
    }
  }

  for (int other = 0; other < size; ++other)
    for (int reader = 0; reader <= rank; ++reader)
      parts[other] = takeField(rest[other]);
  for (const Call &call : calls) {
    if (call.kind != Kind::Recv)
      continue;
    Range to = destinationOf(call);
    demand(!parts[call.peer].empty(), ncclInvalidUsage, "rank ", call.peer, " sends nothing");
    std::string_view sent = takeField(parts[call.peer]);
    demand(sent.size() == to.bytes(), ncclInvalidUsage, "rank ", call.peer, " sends ", sent.size(),
           " bytes, and rank ", rank, " expects ", to.bytes());
    std::ranges::copy(std::as_bytes(std::span(sent)), hostOf(to));
  }
}

} // namespace tcc::sim::nccl
