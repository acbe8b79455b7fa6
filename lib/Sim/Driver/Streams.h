#pragma once

#include "Range.h"

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

namespace tcc::sim {

/// For each stream's id, how many of its operations are known to have finished.
using Clock = std::map<uint64_t, uint64_t>;

/// Moves `into` forward until it is nowhere behind `from`.
void merge(Clock &into, const Clock &from);

struct Capture;

struct Stream {
  /// The latest operation that used some memory.
  struct Operation {
    uint64_t tick;
    std::string name;
  };

  /// A copy to pinned memory, which the host must not see before it has waited.
  struct Delivery {
    uint64_t tick;
    std::byte *destination;
    std::vector<std::byte> bytes;
  };

  uint64_t id = 0;
  unsigned flags = 0;
  bool isDestroyed = false;
  Clock clock; ///< What this stream's next operation comes after.
  std::map<Use, Operation> unfinished;
  std::deque<Delivery> deliveries;

  /// While this is set, work joins a graph and does not run.
  std::shared_ptr<Capture> capture;
  uint64_t lane = 0;
  Clock captured; ///< The nodes that this stream's next node comes after.
};

/// The streams of one device.
///
/// Work runs as soon as it is queued. But until the host has waited for it, it counts as
/// unfinished, and work on another stream that conflicts with it must be ordered after it.
class Streams {
public:
  Streams() { create(CU_STREAM_DEFAULT); }

  Stream &create(unsigned flags);
  /// Null unless the handle is a live stream of this device. A null handle is the legacy stream.
  Stream *find(CUstream handle);
  size_t count() const { return streams.size(); }
  bool isLegacy(const Stream &stream) const { return &stream == &streams.front(); }

  /// The captures under way. One that several streams have joined comes several times.
  std::vector<Capture *> captures() const;
  /// For the legacy stream, the capture of a blocking stream, which it would wait for. Else null.
  Capture *captureBlocking(const Stream &stream) const;

  /// Faults if the operation races with another stream's.
  void enqueue(Stream &stream, std::string_view name, std::span<const Use> uses);
  /// Hands over the bytes once the host has waited for the stream's latest operation.
  void deliverLater(Stream &stream, std::byte *destination, std::span<const std::byte> bytes);
  /// Hands over those that overlap `memory`, for an operation that is known to come after them.
  void deliverNow(std::span<const std::byte> memory);

  /// All that must finish before work queued on the stream now could begin.
  const Clock &position(Stream &stream);
  static void waitFor(Stream &stream, const Clock &clock);

  void hostWaitsFor(const Clock &clock);
  void hostWaitsForAll();
  bool hostHasWaitedFor(const Clock &clock) const;

private:
  std::list<Stream> streams; ///< The legacy stream first.
  Clock awaited;
};

} // namespace tcc::sim
