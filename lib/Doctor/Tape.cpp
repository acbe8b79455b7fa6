#include "Tape.h"

#include "tcc/Support/Convert.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace tcc::selftest {
namespace {

Sizes stridesOf(const Sizes &sizes) { return TensorLayout::dense(DType::F64, sizes).strides; }

Array gatherByStrides(Array x, const Sizes &sizes, const Sizes &strides) {
  return gather(x, sizes, [&](std::span<const int64_t> at) {
    return std::inner_product(at.begin(), at.end(), strides.begin(), int64_t{0});
  });
}

void addTo(Array x, const Values &gradient) {
  std::ranges::transform(x->gradientToAddTo(), gradient, x->gradient.begin(), std::plus());
}

} // namespace

int64_t elementsIn(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

std::string encode(const Values &values, DType dtype) {
  std::string scratch;
  std::string_view bytes(reinterpret_cast<const char *>(values.data()),
                         values.size() * sizeof(double));
  return std::string(
      denseAs(dtype, {TensorLayout::dense(DType::F64, {std::ssize(values)}), bytes}, scratch));
}

Values roundedTo(DType dtype, Values values) {
  if (dtype == DType::F64 || values.empty())
    return values;
  return valuesOf({TensorLayout::dense(dtype, {std::ssize(values)}), encode(values, dtype)});
}

Values &Node::gradientToAddTo() {
  gradient.resize(values.size());
  return gradient;
}

Array Tape::add(Sizes sizes, Values values, std::function<void(const Node &)> pullBack) {
  nodes.push_back({*this, std::move(sizes), std::move(values), {}, std::move(pullBack)});
  return {&nodes.back()};
}

void Tape::backward() {
  for (const Node &node : llvm::reverse(nodes))
    if (node.pullBack && !node.gradient.empty())
      node.pullBack(node);
}

Array gather(Array x, const Sizes &sizes, const Source &source) {
  Sizes sources(elementsIn(sizes)), at(sizes.size());
  Values values(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    sources[i] = source(at);
    values[i] = sources[i] == nowhere ? 0 : x->values.at(sources[i]);
    for (size_t axis = at.size(); axis-- > 0;) {
      at[axis] = (at[axis] + 1) % sizes[axis];
      if (at[axis] != 0)
        break;
    }
  }
  return x->tape.add(sizes, std::move(values), [x, sources = std::move(sources)](const Node &y) {
    Values &gradient = x->gradientToAddTo();
    for (size_t i = 0; i < sources.size(); ++i)
      if (sources[i] != nowhere)
        gradient[sources[i]] += y.gradient[i];
  });
}

Array reshape(Array x, const Sizes &sizes) {
  if (x->sizes == sizes)
    return x;
  return x->tape.add(sizes, x->values, [x](const Node &y) { addTo(x, y.gradient); });
}

Array permute(Array x, const Sizes &order) {
  Sizes sizes, strides, dense = stridesOf(x->sizes);
  for (int64_t axis : order) {
    sizes.push_back(x->sizes[axis]);
    strides.push_back(dense[axis]);
  }
  return gatherByStrides(x, sizes, strides);
}

Array transpose(Array x) {
  Sizes order(x->sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.back(), order[order.size() - 2]);
  return permute(x, order);
}

Array broadcast(Array x, const Sizes &sizes) {
  if (x->sizes == sizes)
    return x;
  Sizes strides(sizes.size() - x->sizes.size()), dense = stridesOf(x->sizes);
  for (size_t axis = 0; axis < dense.size(); ++axis)
    strides.push_back(x->sizes[axis] == 1 ? 0 : dense[axis]);
  return gatherByStrides(x, sizes, strides);
}

Array map(Array x, ValueAndSlope (*function)(double)) {
  Values values = x->values;
  for (double &value : values)
    value = function(value).value;
  return x->tape.add(x->sizes, std::move(values), [x, function](const Node &y) {
    Values &gradient = x->gradientToAddTo();
    for (size_t i = 0; i < gradient.size(); ++i)
      gradient[i] += y.gradient[i] * function(x->values[i]).slope;
  });
}

Array round(Array x, DType dtype) {
  return x->tape.add(x->sizes, roundedTo(dtype, x->values),
                     [x, dtype](const Node &y) { addTo(x, roundedTo(dtype, y.gradient)); });
}

Array operator+(Array a, Array b) {
  b = broadcast(b, a->sizes);
  Values values = a->values;
  std::ranges::transform(values, b->values, values.begin(), std::plus());
  return a->tape.add(a->sizes, std::move(values), [a, b](const Node &y) {
    addTo(a, y.gradient);
    addTo(b, y.gradient);
  });
}

Array operator*(Array a, Array b) {
  b = broadcast(b, a->sizes);
  auto times = [](Values left, const Values &right) {
    std::ranges::transform(left, right, left.begin(), std::multiplies());
    return left;
  };
  return a->tape.add(a->sizes, times(a->values, b->values), [=](const Node &y) {
    addTo(a, times(y.gradient, b->values));
    addTo(b, times(y.gradient, a->values));
  });
}

Array operator*(Array a, double factor) { return a * a->tape.add({}, {factor}); }

Array matmul(Array a, Array b) {
  int64_t m = a.size(-2), k = a.size(-1), n = b.size(-1);
  // Calls `visit` with an element of a, and the starts of the rows of b and the result that it
  // links.
  auto eachTerm = [=, rows = elementsIn(a->sizes) / k](auto visit) {
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t term = 0; term < k; ++term)
        visit(row * k + term, (row / m * k + term) * n, row * n);
  };
  auto addScaled = [n](double *to, double factor, const double *from) {
    for (int64_t i = 0; i < n; ++i)
      to[i] += factor * from[i];
  };
  Sizes sizes = a->sizes;
  sizes.back() = n;
  Values values(elementsIn(sizes));
  eachTerm([&](int64_t inA, int64_t inB, int64_t inY) {
    addScaled(&values[inY], a->values[inA], &b->values[inB]);
  });
  return a->tape.add(sizes, std::move(values), [=](const Node &y) {
    Values &ofA = a->gradientToAddTo(), &ofB = b->gradientToAddTo();
    eachTerm([&](int64_t inA, int64_t inB, int64_t inY) {
      const double *row = &y.gradient[inY];
      ofA[inA] += std::transform_reduce(row, row + n, &b->values[inB], 0.0);
      addScaled(&ofB[inB], a->values[inA], row);
    });
  });
}

Array sumRows(Array x) {
  int64_t length = x.size(-1), count = elementsIn(x->sizes);
  Sizes sizes = x->sizes;
  sizes.back() = 1;
  Array ones = x->tape.add({length, 1}, Values(length, 1));
  return reshape(matmul(reshape(x, {count / length, length}), ones), sizes);
}

} // namespace tcc::selftest
