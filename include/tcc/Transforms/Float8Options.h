#pragma once

#include <string>
#include <vector>

namespace tcc {

struct Float8Options {
  /// "tensorwise", "rowwise" or "delayed"; empty for none.
  std::string recipe;
  /// Globs of the layers to convert. Without any, those that gain are.
  std::vector<std::string> layers;
  /// An empty history of `delayed` stands for a scale of 1, so no cast waits for a maximum.
  bool coldStart = false;
};

} // namespace tcc
