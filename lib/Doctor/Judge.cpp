#include "Judge.h"

#include "tcc/Support/Convert.h"
#include "tcc/Support/Error.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

namespace tcc::selftest {
namespace {

/// How many times the error of PyTorch's rounding is allowed: over a tensor, and in one element.
constexpr double meanAllowance = 3, elementAllowance = 5;

/// The root mean square and the largest of the differences. A NaN counts as infinite.
struct Distance {
  Distance(const Values &a, const Values &b) {
    for (size_t i = 0; i < a.size(); ++i) {
      double difference = std::isnan(a[i] - b[i]) ? HUGE_VAL : std::abs(a[i] - b[i]);
      mean += difference * difference / static_cast<double>(a.size());
      if (difference > largest)
        std::tie(largest, where) = std::pair(difference, i);
    }
    mean = std::sqrt(mean);
  }

  double mean = 0, largest = 0;
  size_t where = 0;
};

/// Sums in f32 and f64 round at each term, which the rounded reference does not.
double leastToleranceOf(DType dtype) {
  if (dtype == DType::F64)
    return 1e-12;
  return dtype == DType::F32 ? 1e-5 : std::ldexp(1, -significantBits(dtype));
}

} // namespace

double judge(const SafetensorsFile &results, const Reference &exact, const Reference &rounded,
             double leastTolerance) {
  double tolerance = std::max(leastTolerance, leastToleranceOf(exact.coarsest)), worst = 0;
  std::vector<std::string> faults;
  for (const auto &[name, expected] : exact.results) {
    auto found = results.tensors().find(name);
    require(found != results.tensors().end() && found->second.view.layout.sizes == expected.sizes,
            "the run gave no ", name, " of shape ", formatShape(expected.sizes));
    Values actual = valuesOf(found->second.view);

    // A trained weight is measured by how far it moved.
    llvm::StringRef weight = name;
    Distance size(expected.values, weight.consume_front("state.")
                                       ? exact.weights.at(weight.str()).values
                                       : Values(actual.size()));
    Distance usual(rounded.results.at(name).values, expected.values);
    Distance error(actual, expected.values);
    double allowed = std::max(meanAllowance * usual.mean, tolerance * size.mean);
    double allowedOnce = std::max(elementAllowance * usual.largest, 2 * tolerance * size.largest);
    double share = std::max(error.mean / allowed, error.largest / allowedOnce);
    worst = std::max(worst, share);
    if (share > 1)
      faults.push_back(concatenate(name, " has a relative error of ", error.mean / size.mean,
                                   ", where ", allowed / size.mean, " is allowed, and its element ",
                                   error.where, " is ", actual[error.where], ", not ",
                                   expected.values[error.where]));
  }
  require(faults.empty(), llvm::join(faults, "\n"));
  return worst;
}

} // namespace tcc::selftest
