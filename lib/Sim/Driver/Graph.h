#pragma once

#include "Driver/Streams.h"

#include <functional>
#include <optional>
#include <thread>

namespace tcc::sim {

/// A launch, copy, fill or library call. It owns its arguments, so a graph that keeps it never sees
/// what the caller does to them later.
using Work = std::function<void(Stream &)>;

/// Captured work. Each stream that took part is a lane, and the one that began the capture is lane
/// 0. Clocks here count each lane's nodes.
struct Graph {
  struct Node {
    Work work;
    uint64_t lane;
    Clock after;
  };

  std::vector<Node> nodes;
  uint64_t laneCount = 1;
};

struct ExecutableGraph {
  /// Lanes run as streams of their own, so races between them are found like any others.
  void launch(Streams &streams, Stream &stream);

  Graph graph;
  Clock lastLaunch; ///< Launches of one executable graph never overlap.
};

/// What happens between cuStreamBeginCapture and cuStreamEndCapture.
struct Capture {
  void add(Stream &stream, Work work);
  /// Makes `stream` a lane if it is none yet, and orders it after `position`.
  void join(Stream &stream, const Clock &position);
  /// Faults if an earlier mistake has invalidated the capture.
  void checkValid() const;
  /// Whether the first lane has waited for all the nodes of the others.
  bool isJoined(const Stream &origin) const;

  /// Invalidates the capture, and faults.
  [[noreturn]] void refuse(CUresult status, const std::string &reason);

  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  Graph graph;
  std::vector<Stream *> lanes; ///< Empty once the capture has ended.
  std::optional<std::string> mistake;
};

} // namespace tcc::sim
