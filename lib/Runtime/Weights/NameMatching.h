#pragma once

#include <string>
#include <vector>

namespace tcc::runtime {

/// A tensor of the model, under each of its names.
struct NamedTensor {
  std::vector<std::string> names;
  bool inStateDict = true; ///< Constants are not, and may lie outside a wrapper's prefix.
};

struct NameMatches {
  /// For each tensor, the names in the checkpoint that stand for it.
  std::vector<std::vector<std::string>> names;
  /// Those of its other names that lie in a numbered layer which the model lacks, or that are a
  /// bias or a scale which the model's layer lacks.
  std::vector<std::string> ofExtraLayers;
};

/// A wrapper module adds a prefix to the model's names, or did to the checkpoint's, or both. This
/// takes the change of prefix that pairs the most names, and equal names for what that leaves.
/// PyTorch's own wrappers, such as `_orig_mod`, may also be anywhere within a name.
/// It throws tcc::Error if two readings are as good and differ.
NameMatches matchNames(const std::vector<NamedTensor> &tensors,
                       const std::vector<std::string> &checkpointNames);

} // namespace tcc::runtime
