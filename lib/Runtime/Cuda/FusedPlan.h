// How attention and grouped matmuls are put to cuDNN. None of this needs a device.
#pragma once

#include "DnnEngines.h"

#include <memory>

namespace tcc::runtime {

/// Everything that the choice of an engine depends on. See abi::Fused.
struct FusedProblem {
  static constexpr size_t mostTensors = 9;
  /// Those of an absent tensor, and those past the rank, are 0.
  using Dimensions = std::array<int64_t, 4>;

  abi::FusedRoutine routine;
  DType type;
  bool isCausal, allowsAtomics;
  std::array<Dimensions, mostTensors> sizes, strides;
  int64_t workspaceBytes;
  int64_t offer; ///< As in abi::Step.

  auto operator<=>(const FusedProblem &) const = default;

  static FusedProblem of(const abi::Fused &record, int64_t offer);

  template <typename Visit> void forEachField(Visit visit) {
    visit("routine", routine);
    visit("type", type);
    visit("causal", isCausal);
    visit("atomics", allowsAtomics);
    visit("sizes", sizes);
    visit("strides", strides);
    visit("workspace_bytes", workspaceBytes);
  }
};

/// The tensors have their numbers as ids, and these follow. Both are an f32 on the host.
constexpr int64_t scaleId = FusedProblem::mostTensors, hiddenScoreId = scaleId + 1;

/// Throws a Failure, with the reason, if this cuDNN has no engine for the problem on a device of
/// this architecture.
std::unique_ptr<DnnEngines> planFused(const Cudnn &dnn, const NameDevice &nameDevice, int arch,
                                      const FusedProblem &problem);

} // namespace tcc::runtime
