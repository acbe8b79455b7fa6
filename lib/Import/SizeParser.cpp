#include "SizeParser.h"

#include "tcc/Formats/Limits.h"
#include "tcc/Support/Error.h"
#include "tcc/Symbolic/Ratio.h"
#include "tcc/Symbolic/Relations.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace tcc::importer {
namespace {

Ratio exact(const std::optional<Ratio> &value) {
  if (!value)
    fail("it depends on how floats round");
  return *value;
}

Expr whole(const Ratio &value) {
  require(value.denominator == 1, "expected an integer, not a fraction");
  return value.numerator;
}

Expr truth(const Ratio &value) {
  Interval range = value.numerator.range();
  return range.min >= 0 && range.max <= 1 ? value.numerator : isDifferent(value.numerator, 0);
}

Ratio add(const Ratio &a, const Ratio &b) { return exact(a.plus(b)); }
Ratio multiply(const Ratio &a, const Ratio &b) {
  require(a.numerator.terms().size() * b.numerator.terms().size() <= 4096, "it has too many terms");
  return exact(a.times(b));
}
Ratio divide(const Ratio &a, const Ratio &b) { return exact(a.over(b)); }
Ratio divideDown(const Ratio &a, const Ratio &b) { return {floorDiv(whole(a), whole(b))}; }
Ratio remainder(const Ratio &a, const Ratio &b) { return {mod(whole(a), whole(b))}; }
Ratio raise(const Ratio &a, const Ratio &b) { return {power(whole(a), whole(b))}; }
Ratio commonBits(const Ratio &a, const Ratio &b) { return {bitwiseAnd(whole(a), whole(b))}; }
Ratio allBits(const Ratio &a, const Ratio &b) { return {bitwiseOr(whole(a), whole(b))}; }
Ratio both(const Ratio &a, const Ratio &b) { return {min(truth(a), truth(b))}; }
Ratio either(const Ratio &a, const Ratio &b) { return {max(truth(a), truth(b))}; }
Ratio equal(const Ratio &a, const Ratio &b) { return {isEqual(a.compare(b), 0)}; }
Ratio unequal(const Ratio &a, const Ratio &b) { return {isDifferent(a.compare(b), 0)}; }
Ratio atMost(const Ratio &a, const Ratio &b) { return {isAtMost(a.compare(b), 0)}; }
Ratio atLeast(const Ratio &a, const Ratio &b) { return atMost(b, a); }
Ratio less(const Ratio &a, const Ratio &b) { return {isLess(a.compare(b), 0)}; }
Ratio greater(const Ratio &a, const Ratio &b) { return less(b, a); }

/// A function of one argument, or else one that folds two or more.
struct Function {
  /// Separated by spaces: sympy's, then Python's.
  StringRef names;
  Ratio (*unary)(const Ratio &);
  Ratio (*binary)(const Ratio &, const Ratio &);
};

constexpr Function functions[] = {
    {"Integer Float ToFloat Identity torch.sym_float float", [](const Ratio &x) { return x; }, {}},
    {"FloorToInt floor math.floor", [](const Ratio &x) { return Ratio{x.floor()}; }, {}},
    {"CeilToInt ceiling math.ceil", [](const Ratio &x) { return Ratio{x.ceil()}; }, {}},
    {"TruncToInt TruncToFloat math.trunc torch.sym_int int",
     [](const Ratio &x) { return Ratio{x.trunc()}; },
     {}},
    {"RoundToInt round", [](const Ratio &x) { return Ratio{x.round()}; }, {}},
    {"Abs abs", [](const Ratio &x) { return Ratio{max(whole(x), -whole(x))}; }, {}},
    {"Not torch.sym_not", [](const Ratio &x) { return Ratio{1 - truth(x)}; }, {}},
    {"Add", {}, add},
    {"Mul", {}, multiply},
    {"Rational IntTrueDiv FloatTrueDiv TrueDiv", {}, divide},
    {"FloorDiv CleanDiv", {}, divideDown},
    {"CeilDiv", {}, [](const Ratio &a, const Ratio &b) { return -divideDown(-a, b); }},
    {"Mod PythonMod", {}, remainder},
    {"Pow PowByNatural FloatPow", {}, raise},
    {"Min min torch.sym_min",
     {},
     [](const Ratio &a, const Ratio &b) { return Ratio{min(whole(a), whole(b))}; }},
    {"Max max torch.sym_max",
     {},
     [](const Ratio &a, const Ratio &b) { return Ratio{max(whole(a), whole(b))}; }},
    {"BitwiseFn_bitwise_and", {}, commonBits},
    {"BitwiseFn_bitwise_or", {}, allBits},
    {"And", {}, both},
    {"Or", {}, either},
    {"Equality Eq", {}, equal},
    {"Unequality Ne", {}, unequal},
    {"LessThan", {}, atMost},
    {"GreaterThan", {}, atLeast},
    {"StrictLessThan", {}, less},
    {"StrictGreaterThan", {}, greater},
};

struct Operator {
  StringRef token;
  int precedence;
  Ratio (*apply)(const Ratio &, const Ratio &);
};

constexpr int negationPrecedence = 3, comparisonPrecedence = 4, signPrecedence = 9;
/// A token comes before those that it starts with.
constexpr Operator operators[] = {
    {"or", 1, either},
    {"and", 2, both},
    {"==", comparisonPrecedence, equal},
    {"!=", comparisonPrecedence, unequal},
    {"<=", comparisonPrecedence, atMost},
    {">=", comparisonPrecedence, atLeast},
    {"<", comparisonPrecedence, less},
    {">", comparisonPrecedence, greater},
    {"|", 5, allBits},
    {"&", 6, commonBits},
    {"+", 7, add},
    {"-", 7, [](const Ratio &a, const Ratio &b) { return add(a, -b); }},
    {"**", 10, raise},
    {"*", 8, multiply},
    {"//", 8, divideDown},
    {"/", 8, divide},
    {"%", 8, remainder},
};

/// `view(-1, 4)` records its 4 as n // (n // 4). Fake propagation holds the guess to the truth.
std::optional<Expr> undoDivision(const Expr &dividend, const Expr &quotient) {
  if (quotient.isConstant() || mod(dividend, quotient) == 0)
    return std::nullopt;
  llvm::SmallVector<Expr> divisors;
  if (quotient.hint() > 0)
    divisors.emplace_back(dividend.hint() / quotient.hint());
  divisors.push_back(quotient.terms().front().factors.front()->rhs);
  for (const Expr &divisor : divisors)
    if (divisor != 0 && floorDiv(dividend, divisor) == quotient)
      return divisor;
  return std::nullopt;
}

/// Counts down once for each factor that `e` has when it is written out.
void spendOnFactors(const Expr &e, int64_t &budget) {
  for (const Term &term : e.terms()) {
    for (const AtomRef &factor : term.factors) {
      require(--budget >= 0, "it expands to more than ", limits::expressionFactors, " factors");
      spendOnFactors(factor->lhs, budget);
      spendOnFactors(factor->rhs, budget);
    }
  }
}

/// `Abs(x)` is `max(x, -x)`, so a short text can double in size at each level.
void requireSmall(const Ratio &value) {
  int64_t budget = limits::expressionFactors;
  spendOnFactors(value.numerator, budget);
  spendOnFactors(value.denominator, budget);
}

bool isNameCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }

class Parser {
public:
  Parser(StringRef text, const SizeScope &scope) : scope(scope), rest(text), copied(text.begin()) {}

  ParsedSize parseAll() {
    Parsed parsed = parse(0);
    check(rest.ltrim().empty(), "an operator");
    spelling.append(copied, rest.end());
    return {whole(parsed.value), parsed.difference, spelling};
  }

private:
  struct Parsed {
    Ratio value;
    std::optional<Expr> difference;
  };

  void check(bool condition, StringRef expected) const {
    if (!condition)
      fail("expected ", expected.str(), " at '", rest.take_front(20).str(), "'");
  }

  bool isNext(StringRef token) {
    rest = rest.ltrim();
    return llvm::isAlpha(token.front()) ? rest.take_while(isNameCharacter) == token
                                        : rest.starts_with(token);
  }

  bool take(StringRef token) { return isNext(token) && rest.consume_front(token); }
  void expect(StringRef token) { check(take(token), concatenate("'", token.str(), "'")); }

  StringRef takeWhile(llvm::function_ref<bool(char)> test) {
    rest = rest.ltrim();
    StringRef taken = rest.take_while(test);
    rest = rest.drop_front(taken.size());
    return taken;
  }

  std::optional<StringRef> takeString() {
    if (!isNext("'") && !isNext("\""))
      return std::nullopt;
    size_t end = rest.find(rest.front(), 1);
    check(end != StringRef::npos, "a closing quote");
    StringRef text = rest.slice(1, end);
    rest = rest.drop_front(end + 1);
    return text;
  }

  /// An expression whose operators bind more tightly than `weakest`.
  Parsed parse(int weakest) {
    require(++depth <= limits::expressionDepth, "it is nested too deeply");
    Parsed left = parseOperand();
    std::optional<Ratio> compared;
    while (true) {
      const Operator *op = llvm::find_if(operators, [&](auto &o) { return isNext(o.token); });
      if (op == std::end(operators) || op->precedence <= weakest)
        break;
      take(op->token);
      Ratio right = parse(op->token == "**" ? signPrecedence : op->precedence).value;
      bool compares = op->precedence == comparisonPrecedence;
      if (compares && compared) // As in 1 < n < 9.
        left = {both(left.value, op->apply(*compared, right))};
      else if (op->token == "==")
        left = {equal(left.value, right), left.value.compare(right)};
      else
        left = {op->apply(left.value, right)};
      requireSmall(left.value);
      compared = compares ? std::optional(right) : std::nullopt;
    }
    if (weakest == 0 && take("if")) {
      Expr condition = truth(parse(0).value);
      expect("else");
      left = {{condition * whole(left.value) + (1 - condition) * whole(parse(0).value)}};
    }
    requireSmall(left.value);
    --depth;
    return left;
  }

  Parsed parseOperand() {
    if (take("not"))
      return {{1 - truth(parse(negationPrecedence).value)}};
    if (take("-"))
      return {-parse(signPrecedence).value};
    if (take("(")) {
      Parsed inner = parse(0);
      expect(")");
      return inner;
    }
    if (std::optional<StringRef> digits = takeString()) // As in Float('0.5').
      return {number(*digits)};
    const char *start = rest.begin();
    StringRef word = takeWhile([](char c) { return isNameCharacter(c) || c == '.'; });
    check(!word.empty(), "a number or a name");
    if (llvm::isDigit(word.front()))
      return {number(word)};
    if (word.equals_insensitive("true") || word.equals_insensitive("false"))
      return {{word.equals_insensitive("true") ? 1 : 0}};
    if (word == "L" && scope.input)
      return {{parseReference(start)}};
    if (take("("))
      return {parseCall(word)};
    require(static_cast<bool>(scope.symbol), "the name '", word.str(), "' is unknown");
    return {{scope.symbol(word)}};
  }

  static Ratio number(StringRef digits) {
    if (int64_t integer = 0; !digits.getAsInteger(10, integer))
      return {integer};
    double real = 0;
    require(llvm::to_float(digits, real), "'", digits.str(), "' is not a number");
    constexpr double printingError = 5e-15; // Guards show 15 digits.
    return exact(Ratio::of(real, printingError));
  }

  /// Keyword arguments, such as `positive=True`, say nothing that the ranges do not.
  bool takeKeywordArgument() {
    rest = rest.ltrim();
    StringRef after = rest.drop_while(isNameCharacter);
    if (!after.starts_with("=") || after.starts_with("=="))
      return false;
    rest = after.drop_front().drop_while(isNameCharacter);
    return true;
  }

  Ratio parseCall(StringRef name) {
    llvm::SmallVector<Ratio, 2> arguments;
    do {
      if (takeKeywordArgument())
        continue;
      std::optional<StringRef> symbol =
          name == "Symbol" && scope.symbol ? takeString() : std::nullopt;
      arguments.push_back(symbol ? Ratio{scope.symbol(*symbol)} : parse(0).value);
    } while (take(","));
    expect(")");
    return call(name == "Symbol" ? "Identity" : name, arguments);
  }

  Ratio call(StringRef name, ArrayRef<Ratio> arguments) const {
    if (name == "Max" && scope.use == SizeUse::Stride && arguments.size() == 2 &&
        whole(arguments[0]) == 1)
      return arguments[1];
    if (name == "FloorDiv" && scope.use != SizeUse::Exact && arguments.size() == 2)
      if (std::optional<Expr> divisor = undoDivision(whole(arguments[0]), whole(arguments[1])))
        return {*divisor};
    const Function *function = llvm::find_if(functions, [&](const Function &f) {
      return llvm::is_contained(llvm::split(f.names, ' '), name);
    });
    require(function != std::end(functions), "the function ", name.str(), " is not supported");
    require(function->unary ? arguments.size() == 1 : arguments.size() >= 2, name.str(),
            " has the wrong number of arguments");
    Ratio result = function->unary ? function->unary(arguments[0]) : arguments[0];
    for (const Ratio &next : arguments.drop_front()) {
      result = function->binary(result, next);
      requireSmall(result);
    }
    return result;
  }

  /// What follows `L` in `L['batch'][0].ids.size()[1]`.
  Expr parseReference(const char *start) {
    InputReference reference;
    const char *end = rest.begin();
    while (reference.property.empty()) {
      if (take("[")) {
        std::optional<StringRef> key = takeString();
        reference.path.emplace_back(key ? *key : takeWhile(llvm::isDigit));
        expect("]");
      } else if (take(".")) {
        StringRef name = takeWhile(isNameCharacter);
        if (rest.consume_front("()"))
          reference.property = name;
        else
          reference.path.emplace_back(name);
      } else {
        break;
      }
      end = rest.begin();
    }
    if (reference.property == "size" || reference.property == "stride") {
      expect("[");
      check(!takeWhile(llvm::isDigit).getAsInteger(10, reference.dim), "a dimension");
      expect("]");
      end = rest.begin();
    }
    auto [value, name] = scope.input(reference);
    spelling.append(copied, start).append(name);
    copied = end;
    return value;
  }

  const SizeScope &scope;
  StringRef rest;
  int depth = 0;
  /// `spelling` stands for the text up to here.
  const char *copied;
  std::string spelling;
};

} // namespace

ParsedSize parseSize(StringRef text, const SizeScope &scope) {
  return Parser(text, scope).parseAll();
}

} // namespace tcc::importer
