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

TEST_CASE("a ratio gives up where floats round") {
  CHECK(Ratio::of(1.5));
  CHECK_FALSE(Ratio::of(0.1));
  Ratio third = Ratio{Expr::symbol("n")}.over({3}).value_or(Ratio{});
  CHECK(third.isRounded);
  CHECK_FALSE(third.times({3}));
}
