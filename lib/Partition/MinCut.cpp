#include "MinCut.h"

#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/boykov_kolmogorov_max_flow.hpp>

namespace tcc {
namespace {

using Traits = boost::adjacency_list_traits<boost::vecS, boost::vecS, boost::directedS>;

struct Arc {
  int64_t capacity = 0;
  int64_t residual = 0;
  Traits::edge_descriptor reverse;
};

} // namespace

std::vector<bool> minimumCut(size_t numNodes, const std::vector<FlowEdge> &edges) {
  boost::adjacency_list<boost::vecS, boost::vecS, boost::directedS, boost::no_property, Arc> graph(
      numNodes);
  for (const FlowEdge &edge : edges) {
    auto there = boost::add_edge(edge.from, edge.to, Arc{edge.capacity}, graph).first;
    graph[there].reverse = boost::add_edge(edge.to, edge.from, Arc{0, 0, there}, graph).first;
  }
  std::vector<boost::default_color_type> tree(numNodes);
  boost::boykov_kolmogorov_max_flow(graph, get(&Arc::capacity, graph), get(&Arc::residual, graph),
                                    get(&Arc::reverse, graph), tree.data(),
                                    get(boost::vertex_index, graph), 0, 1);
  std::vector<bool> withSink(numNodes);
  for (size_t node = 0; node < numNodes; ++node)
    withSink[node] = tree[node] == tree[1];
  return withSink;
}

} // namespace tcc
