// The functions that CPU kernels call and the C library lacks. Objects name them, so they stay.
#include "tcc/runtime.h"

#include <boost/math/special_functions/bessel.hpp>
#include <boost/math/special_functions/cos_pi.hpp>
#include <boost/math/special_functions/erf.hpp>
#include <boost/math/special_functions/sin_pi.hpp>

#include <cmath>
#include <numbers>

namespace {

namespace math = boost::math;
using math::policies::ignore_error;

/// NaN and infinity, and never an exception.
constexpr math::policies::policy<
    math::policies::domain_error<ignore_error>, math::policies::pole_error<ignore_error>,
    math::policies::overflow_error<ignore_error>, math::policies::evaluation_error<ignore_error>,
    math::policies::rounding_error<ignore_error>>
    quietly;

constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();
/// Beyond it the modified Bessel functions overflow.
constexpr double largestForBessel = 720;

} // namespace

// NOLINTBEGIN(readability-identifier-naming): these are C.
extern "C" {

TCC_API double tcc_math_sinpi(double x) {
  return std::isfinite(x) ? math::sin_pi(std::fmod(x, 2), quietly) : notANumber;
}

TCC_API double tcc_math_cospi(double x) {
  return std::isfinite(x) ? math::cos_pi(std::fmod(x, 2), quietly) : notANumber;
}

TCC_API double tcc_math_erfinv(double x) {
  return std::isnan(x) || x == 0 ? x : math::erf_inv(x, quietly);
}

TCC_API double tcc_math_ndtri(double p) {
  return std::isnan(p) ? p : -std::numbers::sqrt2 * math::erfc_inv(2 * p, quietly) + 0.0;
}

TCC_API double tcc_math_erfcx(double x) {
  constexpr double large = 100; // Below it, both factors fit in a long double.
  if (long double wide = x; x < large)
    return static_cast<double>(std::exp(wide * wide) * std::erfc(wide));
  double step = 0.5 / x / x;
  return std::numbers::inv_sqrtpi / x *
         (1 - step * (1 - 3 * step * (1 - 5 * step * (1 - 7 * step))));
}

TCC_API double tcc_math_i0(double x) {
  return std::isnan(x) ? x
                       : math::cyl_bessel_i(0, std::min(std::abs(x), largestForBessel), quietly);
}

TCC_API double tcc_math_i1(double x) {
  return std::isnan(x)
             ? x
             : std::copysign(
                   math::cyl_bessel_i(1, std::min(std::abs(x), largestForBessel), quietly), x);
}

/// The C library's own writes to a global variable.
TCC_API double tcc_math_lgamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}
}
// NOLINTEND(readability-identifier-naming)
