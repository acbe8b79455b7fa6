#include "tcc/Symbolic/Ratio.h"
#include "tcc/Symbolic/Relations.h"

#include <catch2/catch.hpp>

#include <cmath>

using namespace tcc;

static int64_t at(const Expr &e, int64_t value) { return e.substitute("n", value).constantTerm(); }

TEST_CASE("a truth is 1 exactly where its statement holds") {
  Expr n = Expr::symbol("n");
  for (int64_t value = 0; value < 12; ++value) {
    CHECK((at(isAtMost(2 * n, n + 5), value) == 1) == (value <= 5));
    CHECK((at(isEqual(mod(n, 4), 1), value) == 1) == (value % 4 == 1));
  }
  CHECK(isLess(n, n + 1) == 1);
  CHECK(isEqual(n, -1) == 0);
}

TEST_CASE("a ratio becomes the integer that its float does") {
  Ratio quarters{3 * Expr::symbol("n") - 14, 4};
  for (int64_t value = 0; value < 12; ++value) {
    double real = static_cast<double>(3 * value - 14) / 4;
    CHECK(at(quarters.floor(), value) == std::lrint(std::floor(real)));
    CHECK(at(quarters.ceil(), value) == std::lrint(std::ceil(real)));
    CHECK(at(quarters.trunc(), value) == std::lrint(std::trunc(real)));
    CHECK(at(quarters.round(), value) == std::lrint(real));
  }
}

TEST_CASE("a size times a decimal rounds as the doubles do") {
  for (double factor : {0.1, 0.35, 0.7, 0.8, 1.1, 1.4, 2.3, 1.0 / 3}) {
    Ratio constant = Ratio::of(factor).value_or(Ratio{});
    Ratio product = constant.times({Expr::symbol("n")}).value_or(Ratio{});
    CHECK_FALSE(product.isComparableWith(constant));
    Expr below = product.floor(), above = product.ceil(), nearest = product.round();
    for (int64_t step = 0; step < 600; ++step) {
      int64_t n = step < 400 ? step : step * step * step * 30;
      auto value = [&](const Expr &e) { return e.evaluate([&](const Atom &) { return n; }); };
      double real = static_cast<double>(n) * factor;
      CAPTURE(factor, n);
      REQUIRE(value(below) == std::lrint(std::floor(real)));
      REQUIRE(value(above) == std::lrint(std::ceil(real)));
      REQUIRE(value(nearest) == std::lrint(real));
    }
  }
}

TEST_CASE("the bits of a size combine with a constant's") {
  Expr x = Expr::symbol("n") - 20;
  for (int64_t mask : {0, 1, 6, 45, -1, -8, -11}) {
    for (int64_t n = 0; n < 70; ++n) {
      CHECK(at(bitwiseAnd(x, mask), n) == ((n - 20) & mask));
      CHECK(at(bitwiseOr(mask, x), n) == ((n - 20) | mask));
    }
  }
}

TEST_CASE("a ratio gives up where floats round") {
  CHECK(Ratio::of(1.5));
  CHECK_FALSE(Ratio::of(0.12347));
  Ratio third = Ratio{Expr::symbol("n")}.over({3}).value_or(Ratio{});
  CHECK(third.isRounded);
  CHECK_FALSE(third.times({3}));
}
