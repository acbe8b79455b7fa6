#pragma once

#include "CudaDevice.h"

#include <vector>

namespace tcc::runtime {

/// The CUDA graphs of one model's recent calls.
///
/// A graph freezes all that a launch passes by value, so a call's key is its entry, its sizes and
/// every address. Whatever else changes between calls has to live in device memory.
///
/// A capture costs many direct calls, so three rules keep moving pointers from causing many:
/// a key is captured only when it comes back; it displaces only a graph that has been idle for
/// longer than the key itself was; and after the first `capacity`, captures are rationed.
class GraphCache : public Replayer {
public:
  static constexpr size_t capacity = 32;
  static constexpr size_t rememberedKeys = 4 * capacity;
  static constexpr uint64_t callsPerCapture = 64;

  explicit GraphCache(const CudaDevice &device);

  bool find(Key key, size_t pieces, const Steps &steps) override;
  void launch(size_t piece, CUstream stream) const override;
  tcc_call_counts counts() const override {
    return {
        .captures = captureCount, .failed_captures = failureCount, .cached_graphs = graphs.size()};
  }

private:
  struct Graph {
    size_t hash;
    std::vector<uint64_t> key;
    std::vector<CudaDevice::Owned<CUgraphExec>> pieces;
    uint64_t lastCall;
  };

  /// A key without a graph. A hash that collides only brings a capture forward.
  struct Miss {
    size_t hash;
    uint64_t lastCall;
  };

  /// The number of the last call that had this hash, or 0.
  uint64_t recordMiss(size_t hash);
  /// Null if the key deserves no graph yet, or if its capture fails.
  Graph *admit(Key key, size_t hash, size_t pieces, const Steps &steps);
  CudaDevice::Owned<CUgraph> record(size_t piece, const Steps &steps) const;

  const CudaDevice &device;
  /// The caller's stream may be the legacy one, which cannot capture, or serve other threads too.
  CudaDevice::Owned<CUstream> captureStream;
  std::vector<Graph> graphs;
  Graph *found = nullptr;
  std::vector<Miss> misses; ///< The oldest first.
  uint64_t calls = 0;
  uint64_t credit = capacity * callsPerCapture; ///< A call earns 1.
  uint64_t captureCount = 0, failureCount = 0;
};

} // namespace tcc::runtime
