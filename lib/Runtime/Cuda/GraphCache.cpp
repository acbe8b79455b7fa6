#include "GraphCache.h"

#include "Failure.h"

#include <algorithm>

namespace tcc::runtime {

GraphCache::GraphCache(const CudaDevice &device) : device(device) {
  const Driver &cuda = device.driver();
  // While a blocking stream captures, no thread can use the legacy stream.
  CUstream stream = nullptr;
  cuda.check(cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  captureStream = device.own(stream, cuda.cuStreamDestroy);
  graphs.reserve(capacity);
  misses.reserve(rememberedKeys);
}

bool GraphCache::find(Key key, size_t pieces, const Steps &steps) {
  ++calls;
  credit = std::min(credit + 1, capacity * callsPerCapture);
  size_t hash =
      std::hash<std::string_view>()({reinterpret_cast<const char *>(key.data()), key.size_bytes()});
  auto cached = std::ranges::find_if(graphs, [&](const Graph &graph) {
    return graph.hash == hash && std::ranges::equal(graph.key, key);
  });
  found = cached != graphs.end() ? &*cached : admit(key, hash, pieces, steps);
  if (found)
    found->lastCall = calls;
  return found != nullptr;
}

void GraphCache::launch(size_t piece, CUstream stream) const {
  const Driver &cuda = device.driver();
  cuda.check(cuda.cuGraphLaunch(found->pieces[piece].get(), stream),
             "launch the call's graph (with TCC_SYNC=1 the message names a step)");
}

uint64_t GraphCache::recordMiss(size_t hash) {
  uint64_t lastCall = 0;
  if (auto seen = std::ranges::find(misses, hash, &Miss::hash); seen != misses.end()) {
    lastCall = seen->lastCall;
    misses.erase(seen);
  } else if (misses.size() == rememberedKeys) {
    misses.erase(misses.begin());
  }
  misses.push_back({hash, calls});
  return lastCall;
}

GraphCache::Graph *GraphCache::admit(Key key, size_t hash, size_t pieces, const Steps &steps) {
  uint64_t lastCall = recordMiss(hash);
  auto idlest = std::ranges::min_element(graphs, {}, &Graph::lastCall);
  bool isFull = graphs.size() == capacity;
  if (lastCall == 0 || credit < callsPerCapture || (isFull && idlest->lastCall > lastCall))
    return nullptr;
  std::unique_lock turn = device.tryToStartCapture();
  if (!turn)
    return nullptr;

  credit -= callsPerCapture;
  const Driver &cuda = device.driver();
  Device::RelaxedCapture relaxed(device);
  std::vector<CudaDevice::Owned<CUgraph>> recorded;
  while (recorded.size() < pieces && (recorded.empty() || recorded.back()))
    recorded.push_back(record(recorded.size(), steps));
  turn.unlock();

  Graph graph{hash, {key.begin(), key.end()}, {}, calls};
  for (const CudaDevice::Owned<CUgraph> &piece : recorded) {
    CUgraphExec executable = nullptr;
    if (!piece || cuda.cuGraphInstantiate(&executable, piece.get(), 0) != CUDA_SUCCESS) {
      ++failureCount;
      return nullptr;
    }
    graph.pieces.push_back(device.own(executable, cuda.cuGraphExecDestroy));
  }
  ++captureCount;
  misses.pop_back();
  // The driver frees a graph that is still running only once it has finished.
  return &((isFull ? *idlest : graphs.emplace_back()) = std::move(graph));
}

CudaDevice::Owned<CUgraph> GraphCache::record(size_t piece, const Steps &steps) const {
  const Driver &cuda = device.driver();
  // The global mode would forbid other threads to allocate, or to wait for their own streams.
  if (cuda.cuStreamBeginCapture(captureStream.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
    return nullptr;
  bool isWhole = true;
  try {
    steps(piece, captureStream.get());
  } catch (const std::exception &) {
    isWhole = false; // If the capture was not the cause, the direct call meets it again.
  }
  CUgraph graph = nullptr;
  isWhole &= cuda.cuStreamEndCapture(captureStream.get(), &graph) == CUDA_SUCCESS;
  CudaDevice::Owned<CUgraph> owned = device.own(graph, cuda.cuGraphDestroy);
  return isWhole ? std::move(owned) : nullptr;
}

} // namespace tcc::runtime
