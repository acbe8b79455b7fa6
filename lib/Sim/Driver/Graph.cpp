#include "Driver/Graph.h"

#include "Driver/Settings.h"

namespace tcc::sim {

void ExecutableGraph::launch(Streams &streams, Stream &stream) {
  Streams::waitFor(stream, lastLaunch);
  std::vector<Stream *> lanes{&stream};
  while (lanes.size() < graph.laneCount) {
    lanes.push_back(&streams.create(CU_STREAM_NON_BLOCKING));
    Streams::waitFor(*lanes.back(), streams.position(stream));
  }

  std::vector<std::vector<Clock>> ends(lanes.size()); // Of each lane's nodes so far.
  for (const Graph::Node &node : graph.nodes) {
    Stream &lane = *lanes[node.lane];
    for (auto [other, count] : node.after)
      Streams::waitFor(lane, ends[other][count - 1]);
    if (&node != &graph.nodes.front() || !isPlanted(Planted::Graph))
      node.work(lane);
    ends[node.lane].push_back(lane.clock);
  }

  for (Stream *lane : std::span(lanes).subspan(1)) {
    Streams::waitFor(stream, lane->clock);
    lane->isDestroyed = true;
  }
  lastLaunch = stream.clock;
}

void Capture::add(Stream &stream, Work work) {
  checkValid();
  graph.nodes.push_back({std::move(work), stream.lane, stream.captured});
  ++stream.captured[stream.lane];
}

void Capture::join(Stream &stream, const Clock &position) {
  checkValid();
  if (std::ranges::find(lanes, &stream) == lanes.end()) {
    stream.lane = lanes.size();
    stream.captured.clear();
    lanes.push_back(&stream);
    graph.laneCount = lanes.size();
  }
  merge(stream.captured, position);
}

void Capture::checkValid() const {
  if (mistake)
    fault(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture was invalidated earlier: ", *mistake);
}

bool Capture::isJoined(const Stream &origin) const {
  uint64_t awaited = 0;
  for (auto [lane, count] : origin.captured)
    awaited += count;
  return awaited == graph.nodes.size();
}

void Capture::refuse(CUresult status, const std::string &reason) {
  if (!mistake)
    mistake = reason;
  fault(status, reason);
}

} // namespace tcc::sim
