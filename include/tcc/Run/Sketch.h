// Compares the results of two runs without keeping them.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace tcc {

/// A count sketch: each element goes to one of the sums, with a sign. Two tensors are about as far
/// apart as their sketches.
struct Sketch {
  void add(int64_t firstPosition, std::span<const double> elements);

  /// Tensors of one group, such as the gradients, have errors of one scale.
  std::string group;
  std::vector<double> sums = std::vector<double>(64);
  /// Mixes the positions of the elements that are not finite.
  int64_t notFinite = 0;

  bool operator==(const Sketch &) const = default;
};

using Sketches = std::map<std::string, Sketch>;

/// Throws tcc::Error, naming a tensor, if its relative error in the 2-norm is above `tolerance`.
void requireClose(const Sketches &actual, const Sketches &expected, double tolerance);

} // namespace tcc
