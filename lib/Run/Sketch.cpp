#include "tcc/Run/Sketch.h"

#include "tcc/Support/Error.h"

#include <cmath>
#include <iomanip>
#include <numeric>

namespace tcc {

void Sketch::add(int64_t firstPosition, std::span<const double> elements) {
  auto position = static_cast<uint64_t>(firstPosition);
  for (double element : elements) {
    uint64_t hash = ++position * 0x9e3779b97f4a7c15;
    hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93 >> 32;
    if (std::isfinite(element))
      sums[hash / 2 % sums.size()] += hash % 2 ? element : -element;
    else
      notFinite ^= static_cast<int64_t>(hash);
  }
}

static double distance(const Sketch &x, const Sketch &y = {}) {
  return std::sqrt(std::transform_reduce(x.sums.begin(), x.sums.end(), y.sums.begin(), 0.0,
                                         std::plus(),
                                         [](double a, double b) { return (a - b) * (a - b); }));
}

void requireClose(const Sketches &actual, const Sketches &expected, double tolerance) {
  // A gradient that is zero but for rounding, as that of a key's bias, has no digits to compare.
  constexpr double leastShareOfGroup = 0.02;
  std::map<std::string, double> largest;
  for (const auto &[name, sketch] : expected)
    largest[sketch.group] = std::max(largest[sketch.group], distance(sketch));
  for (const auto &[name, wanted] : expected) {
    const Sketch &found = actual.at(name);
    require(found.notFinite == wanted.notFinite, "'", name,
            "' has NaN or infinity in other places");
    double scale = std::max(distance(wanted), leastShareOfGroup * largest[wanted.group]);
    double error = distance(found, wanted);
    require(error <= tolerance * scale, "'", name, "' is off by ", std::setprecision(2),
            100 * error / scale, "%");
  }
}

} // namespace tcc
