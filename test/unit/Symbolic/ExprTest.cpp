#include "tcc/Symbolic/Shape.h"

#include <catch2/catch.hpp>

using namespace tcc;
using Catch::Contains;

TEST_CASE("Equal polynomials have one form") {
  Expr s = Expr::symbol("s"), t = Expr::symbol("t");
  CHECK((s + t) * (s - t) == s * s - t * t);
  CHECK(hash_value(s * t + 1) == hash_value(1 + t * s));
  CHECK((s + 3 - s).asConstant() == 3);
  CHECK(s != t);
}

TEST_CASE("Division rounds as Python does") {
  CHECK(floorDiv(-7, 2) == -4);
  CHECK(mod(-7, 2) == 1);
  CHECK(floorDiv(7, -2) == -4);
  CHECK(mod(7, -2) == -1);
  CHECK(ceilDiv(7, 2) == 4);
  CHECK(ceilDiv(7, -2) == -3);
}

TEST_CASE("Ranges cancel divisions") {
  Expr length = GENERATE(Expr(8), Expr::symbol("s", {1, 512}, 64));
  Expr row = Expr::index("o", 100), column = Expr::index("r", length);
  CHECK(floorDiv(row * length + column, length) == row);
  CHECK(mod(row * length + column, length) == column);
  CHECK(min(column, length) == column);
}

TEST_CASE("The lanes of an aligned chunk stay neighbours") {
  Expr first = 4 * Expr::index("i", 1000);
  CHECK(mod(first + 3, 24) == mod(first, 24) + 3);
  CHECK(mod(first, 24).knownDivisor() == 4);
  CHECK(mod(first + 3, 22) != mod(first, 22) + 3);
}

TEST_CASE("A symbol with one value is a constant") {
  CHECK(Expr::index("i", 1) == 0);
  CHECK(Expr::symbol("s", {5, 5}) == 5);
  CHECK_THROWS_WITH(Expr::symbol("s", {2, 1}), Contains("the size s has no possible value"));
}

TEST_CASE("Proofs use ranges and divisors, never typical values") {
  Expr s = Expr::symbol("s", {1, 64}, 8, 4), t = Expr::symbol("t", {1, 64}, 32);
  CHECK(provablyLessOrEqual(s, s * t));
  CHECK(mod(3 * s, 4) == 0);
  CHECK_FALSE(provablyLessOrEqual(s, t));
  CHECK(mod(s, 8) != 0);
  CHECK((s * t).hint() == 256);
}

TEST_CASE("A reshape and its inverse cancel") {
  Expr batch = GENERATE(Expr(3), Expr::symbol("s", {1, 64}, 8));
  Shape split = {batch, 5, 12, 64}, joined = {batch * 5, 768};
  Expr position = Expr::index("i", product(split));
  Index index = delinearize(position, split);
  CHECK(linearize(index, split) == position);
  CHECK(linearize(reshapeIndex(index, split, joined), joined) == position);
}

TEST_CASE("A transposed address keeps its quotient and its remainder") {
  Index index = delinearize(Expr::index("i", 2800), {70, 40});
  Expr address = linearize({index[1], index[0]}, {40, 70});
  CHECK(address.str() == "i floordiv 40 + 70*(i mod 40)");
  CHECK(address.range().max == 2799);
}

TEST_CASE("Text") {
  CHECK(Expr::parse("3 + 2 * (i floordiv 8) mod 6").str() == "2*((i floordiv 8) mod 3) + 3");
  CHECK(Expr::parse("s{4,inf,16,4}").str(/*withRanges=*/true) == "s{4,inf,16,4}");
  CHECK(toString({2, Expr::symbol("s", {1, 8})}) == "[2, s]");
  CHECK_THROWS_WITH(Expr::parse("2 +"), Contains("expected a number, a name or '(' at column 4"));
  CHECK_THROWS_WITH(Expr::parse("(s"), Contains("expected ')'"));
  CHECK_THROWS_WITH(Expr::parse("s t"), Contains("expected an operator"));
  CHECK_THROWS_WITH(Expr::parse("s{1,2}"), Contains("{min,max,hint[,divisor]}"));
  CHECK_THROWS_WITH(Expr::parse(std::string(100000, '(')), Contains("less nesting"));
}

TEST_CASE("Overflow and division by zero are errors") {
  Expr s = Expr::symbol("s"), large = int64_t(1) << 62;
  CHECK_THROWS_WITH(large + large, Contains("does not fit in 64 bits"));
  CHECK_THROWS_WITH(large * s * 2, Contains("does not fit in 64 bits"));
  CHECK_THROWS_WITH((s * s).substitute("s", large), Contains("does not fit in 64 bits"));
  CHECK_THROWS_WITH(floorDiv(s, 0), Contains("divided by zero"));
  CHECK_THROWS_WITH(mod(1, 0), Contains("divided by zero"));
}

TEST_CASE("A bound that overflows is no bound") {
  Expr s = Expr::symbol("s", {0, int64_t(1) << 40});
  CHECK((s * s).range().max == Interval::unbounded);
  CHECK((s * s - 1).range().max == Interval::unbounded);
  CHECK((1 - s * s).range().min == -Interval::unbounded);
}
