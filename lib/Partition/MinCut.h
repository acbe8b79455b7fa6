#pragma once

#include <cstdint>
#include <vector>

namespace tcc {

struct FlowEdge {
  size_t from, to;
  int64_t capacity;
};

/// Finds a minimum cut between nodes 0 and 1, and says of each node whether it is on the side of
/// node 1. Of all such cuts it is the one closest to node 1.
std::vector<bool> minimumCut(size_t numNodes, const std::vector<FlowEdge> &edges);

} // namespace tcc
