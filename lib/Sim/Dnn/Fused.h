// cuDNN's attention and its grouped matmul, computed plainly on the host.
#pragma once

#include "Dnn/Convolution.h"

#include <optional>

namespace tcc::sim::dnn {

/// The subgraph that hides the scores above the diagonal.
struct CausalMask {
  Tensor scores, hidden, masked;
};

struct Fused {
  enum Routine : uint8_t { Attention, AttentionBackward, GroupedMatmul };
  /// The order of attention's tensors.
  enum : uint8_t { Q, K, V, O, Statistics, DO, DQ, DK, DV };
  /// That of a grouped matmul's.
  enum : uint8_t { Tokens, Weights, Starts, Output };

  void validate() const;
  bool writes(size_t tensor) const;
  uint64_t flops() const;
  int64_t workspaceBytes() const;

  Routine routine;
  /// Forward attention may end before its statistics.
  std::vector<Tensor> tensors;
  std::optional<Tensor> scale;
  std::optional<CausalMask> mask;
};

struct FusedOperands {
  /// On the host, one for each tensor.
  std::vector<std::byte *> memory;
  float scale = 1, hiddenScore = 0;
  /// If not, the terms of the queries' gradient are rounded as they happen to arrive.
  bool addsInOrder = true;
};

void compute(const Fused &operation, const FusedOperands &operands);

} // namespace tcc::sim::dnn
