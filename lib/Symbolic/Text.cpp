// Expressions as text. `*`, `floordiv` and `mod` bind equally, from the left.
#include "Arithmetic.h"

#include "llvm/ADT/StringExtras.h"

#include <ostream>

namespace tcc {
namespace {

std::string symbolText(const Atom &symbol, bool withRanges) {
  if (!withRanges || (symbol.range.min == 0 && symbol.range.max == Interval::unbounded &&
                      symbol.hint == 0 && symbol.divisor == 1))
    return symbol.name;
  std::string most =
      symbol.range.max == Interval::unbounded ? "inf" : std::to_string(symbol.range.max);
  return concatenate(symbol.name, "{", symbol.range.min, ",", most, ",", symbol.hint,
                     symbol.divisor == 1 ? "" : concatenate(",", symbol.divisor), "}");
}

std::string atomText(const Atom &atom, bool withRanges, bool isFactor) {
  if (atom.kind == Atom::Kind::Symbol)
    return symbolText(atom, withRanges);
  if (atom.kind == Atom::Kind::Min || atom.kind == Atom::Kind::Max)
    return concatenate(atom.kind == Atom::Kind::Min ? "min(" : "max(", atom.lhs.str(withRanges),
                       ", ", atom.rhs.str(withRanges), ")");
  auto operand = [&](const Expr &e) {
    std::string text = e.str(withRanges);
    return text.find_first_of(" *-") == std::string::npos ? text : "(" + text + ")";
  };
  std::string text = concatenate(
      operand(atom.lhs), atom.kind == Atom::Kind::Mod ? " mod " : " floordiv ", operand(atom.rhs));
  return isFactor ? "(" + text + ")" : text;
}

class Parser {
public:
  explicit Parser(llvm::StringRef text) : whole(text), rest(text) {}

  Expr parseAll() {
    Expr e = parseSum();
    check(rest.ltrim().empty(), "an operator");
    return e;
  }

private:
  static constexpr int maximumDepth = 100;

  void check(bool condition, const char *expected) const {
    require(condition, "expected ", expected, " at column ", whole.size() - rest.size() + 1,
            " of the expression '", whole.take_front(200).str(), "'");
  }

  bool take(llvm::StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }

  int64_t parseInteger() {
    if (take("inf"))
      return Interval::unbounded;
    int64_t value = 0;
    check(!rest.consumeInteger(10, value), "a number, a name or '('");
    return arithmetic::narrow(value);
  }

  Expr parseSum() {
    check(++depth <= maximumDepth, "less nesting");
    Expr e = parseProduct();
    while (true) {
      if (take("+"))
        e = e + parseProduct();
      else if (take("-"))
        e = e - parseProduct();
      else
        break;
    }
    --depth;
    return e;
  }

  Expr parseProduct() {
    Expr e = take("-") ? -parsePrimary() : parsePrimary();
    while (true) {
      if (take("*"))
        e = e * parsePrimary();
      else if (take("floordiv"))
        e = floorDiv(e, parsePrimary());
      else if (take("mod"))
        e = mod(e, parsePrimary());
      else
        return e;
    }
  }

  Expr parsePrimary() {
    if (take("(")) {
      Expr e = parseSum();
      check(take(")"), "')'");
      return e;
    }
    if (rest.empty() || !llvm::isAlpha(rest.front()))
      return parseInteger();
    llvm::StringRef name = rest.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
    rest = rest.drop_front(name.size());
    if ((name == "min" || name == "max") && take("(")) {
      Expr a = parseSum();
      check(take(","), "','");
      Expr b = parseSum();
      check(take(")"), "')'");
      return name == "min" ? min(a, b) : max(a, b);
    }
    if (!take("{"))
      return Expr::symbol(name);
    llvm::SmallVector<int64_t, 4> facts;
    do
      facts.push_back(parseInteger());
    while (take(","));
    check((facts.size() == 3 || facts.size() == 4) && take("}"), "{min,max,hint[,divisor]}");
    facts.resize(4, 1);
    return Expr::symbol(name, {facts[0], facts[1]}, facts[2], facts[3]);
  }

  llvm::StringRef whole, rest;
  int depth = 0;
};

} // namespace

Expr Expr::parse(llvm::StringRef text) { return Parser(text).parseAll(); }

std::string Expr::str(bool withRanges) const {
  std::string text;
  auto appendSign = [&](int64_t number) {
    text += number < 0 ? (text.empty() ? "-" : " - ") : (text.empty() ? "" : " + ");
  };
  for (const Term &term : terms()) {
    appendSign(term.coefficient);
    llvm::SmallVector<std::string, 3> parts;
    if (std::abs(term.coefficient) != 1)
      parts.push_back(std::to_string(std::abs(term.coefficient)));
    for (const AtomRef &factor : term.factors)
      parts.push_back(
          atomText(*factor, withRanges, term.coefficient != 1 || term.factors.size() > 1));
    text += llvm::join(parts, "*");
  }
  if (text.empty())
    return std::to_string(constant);
  if (constant != 0) {
    appendSign(constant);
    text += std::to_string(std::abs(constant));
  }
  return text;
}

std::ostream &operator<<(std::ostream &stream, const Expr &e) { return stream << e.str(); }

} // namespace tcc
