// Float64 arrays with reverse-mode gradients, on the host. It shares no arithmetic with the
// compiler, so that it can judge what the compiler made.
#pragma once

#include "tcc/Support/TensorLayout.h"

#include <deque>
#include <functional>

namespace tcc::selftest {

using Sizes = std::vector<int64_t>;
using Values = std::vector<double>;

int64_t elementsIn(std::span<const int64_t> sizes);
/// The bytes of `values` as `dtype`.
std::string encode(const Values &values, DType dtype);
Values roundedTo(DType dtype, Values values);

class Tape;

struct Node {
  Tape &tape;
  Sizes sizes;
  Values values;
  /// Empty until something adds to it.
  Values gradient;
  std::function<void(const Node &)> pullBack;

  Values &gradientToAddTo();
};

/// A dense, row-major array, which lasts as long as its tape.
struct Array {
  Node *node = nullptr;

  Node *operator->() const { return node; }
  int64_t size(int axis) const { return node->sizes[axis < 0 ? axis + node->sizes.size() : axis]; }
};

class Tape {
public:
  Array add(Sizes sizes, Values values, std::function<void(const Node &)> pullBack = {});
  /// Carries the gradients that the results have been given to all earlier arrays.
  void backward();

private:
  std::deque<Node> nodes;
};

/// Where the element at some coordinates comes from, or `nowhere` for a zero.
using Source = std::function<int64_t(std::span<const int64_t>)>;
constexpr int64_t nowhere = -1;
Array gather(Array x, const Sizes &sizes, const Source &source);

Array reshape(Array x, const Sizes &sizes);
Array permute(Array x, const Sizes &order);
/// Swaps the last two axes.
Array transpose(Array x);
Array broadcast(Array x, const Sizes &sizes);

struct ValueAndSlope {
  double value, slope;
};
Array map(Array x, ValueAndSlope (*function)(double));
/// Rounds the values on the way forward, and the gradient on the way back.
Array round(Array x, DType dtype);

/// `b` broadcasts to `a`.
Array operator+(Array a, Array b);
Array operator*(Array a, Array b);
Array operator*(Array a, double factor);

/// [batch..., m, k] times [batch..., k, n].
Array matmul(Array a, Array b);
/// Over the last axis, which stays with a size of 1.
Array sumRows(Array x);

} // namespace tcc::selftest
