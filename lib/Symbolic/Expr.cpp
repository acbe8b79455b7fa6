// The normal form: sums and products of atoms.
#include "Arithmetic.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace tcc {
using namespace arithmetic;

struct Expr::Sum {
  llvm::SmallVector<Term, 4> terms;
  Interval range;
  llvm::hash_code hash;
};

namespace {

template <typename T> int order(const T &a, const T &b) { return a < b ? -1 : b < a ? 1 : 0; }

int compareFactors(const Term &a, const Term &b) {
  for (auto [x, y] : llvm::zip(a.factors, b.factors))
    if (int result = compareAtoms(*x, *y))
      return result;
  return order(a.factors.size(), b.factors.size());
}

Expr makeSymbol(Atom symbol) {
  if (symbol.range.min == symbol.range.max)
    return symbol.range.min;
  symbol.hash = llvm::hash_value(symbol.name);
  return Expr::fromAtom(std::make_shared<const Atom>(std::move(symbol)));
}

Expr apply(Atom::Kind kind, const Expr &lhs, const Expr &rhs) {
  switch (kind) {
  case Atom::Kind::FloorDiv:
    return floorDiv(lhs, rhs);
  case Atom::Kind::Mod:
    return mod(lhs, rhs);
  case Atom::Kind::Min:
    return min(lhs, rhs);
  default:
    return max(lhs, rhs);
  }
}

using Replacement = llvm::function_ref<std::optional<Expr>(const Atom &)>;
/// One atom often stands in many terms.
using Replaced = llvm::SmallDenseMap<const Atom *, std::optional<Expr>, 8>;

/// These two give nothing where nothing changes.
std::optional<Expr> substituted(const Expr &e, Replacement replacement, Replaced &replaced);

std::optional<Expr> substituted(const Atom &atom, Replacement replacement, Replaced &replaced) {
  if (atom.kind == Atom::Kind::Symbol)
    return replacement(atom);
  if (auto known = replaced.find(&atom); known != replaced.end())
    return known->second;
  Expr lhs = substituted(atom.lhs, replacement, replaced).value_or(atom.lhs);
  Expr rhs = substituted(atom.rhs, replacement, replaced).value_or(atom.rhs);
  std::optional<Expr> result;
  // A run-time size may be zero, and then there are no elements to index.
  bool divides = atom.kind == Atom::Kind::FloorDiv || atom.kind == Atom::Kind::Mod;
  if (lhs != atom.lhs || rhs != atom.rhs)
    result = divides && rhs == 0 ? Expr(0) : apply(atom.kind, lhs, rhs);
  return replaced[&atom] = result;
}

std::optional<Expr> substituted(const Expr &e, Replacement replacement, Replaced &replaced) {
  llvm::SmallVector<Term, 4> terms;
  int64_t constant = e.constantTerm();
  bool changes = false;
  for (const Term &term : e.terms()) {
    Term kept{term.coefficient, {}};
    Expr product = 1;
    for (const AtomRef &factor : term.factors) {
      if (std::optional<Expr> other = substituted(*factor, replacement, replaced))
        product = product * *other;
      else
        kept.factors.push_back(factor);
    }
    if (kept.factors.size() == term.factors.size()) {
      terms.push_back(std::move(kept));
      continue;
    }
    changes = true;
    product = product * (kept.factors.empty() ? Expr(kept.coefficient) : toExpr(kept));
    llvm::append_range(terms, product.terms());
    constant = add(constant, product.constantTerm());
  }
  return changes ? std::optional(Expr::fromTerms(std::move(terms), constant)) : std::nullopt;
}

} // namespace

int arithmetic::compareAtoms(const Atom &a, const Atom &b) {
  if (&a == &b)
    return 0;
  if (a.kind != b.kind)
    return order(a.kind, b.kind);
  if (a.kind != Atom::Kind::Symbol) {
    int result = compareStructure(a.lhs, b.lhs);
    return result ? result : compareStructure(a.rhs, b.rhs);
  }
  auto key = [](const Atom &s) { return std::tie(s.name, s.range.min, s.range.max, s.divisor); };
  int result = order(key(a), key(b));
  if (result || (!a.extent && !b.extent))
    return result;
  return a.extent && b.extent ? compareStructure(*a.extent, *b.extent)
                              : compareStructure(a.extent.value_or(0), b.extent.value_or(0));
}

Expr arithmetic::makeAtom(Atom::Kind kind, const Expr &lhs, const Expr &rhs, Interval range) {
  return Expr::fromAtom(
      std::make_shared<const Atom>(Atom{.kind = kind,
                                        .range = range,
                                        .lhs = lhs,
                                        .rhs = rhs,
                                        .hash = llvm::hash_combine(kind, lhs, rhs)}));
}

int compareStructure(const Expr &a, const Expr &b) {
  if (a.terms().data() != b.terms().data()) {
    for (auto [x, y] : llvm::zip(a.terms(), b.terms())) {
      if (int result = compareFactors(x, y))
        return result;
      if (x.coefficient != y.coefficient)
        return order(x.coefficient, y.coefficient);
    }
    if (a.terms().size() != b.terms().size())
      return order(a.terms().size(), b.terms().size());
  }
  return order(a.constantTerm(), b.constantTerm());
}

Expr Expr::symbol(llvm::StringRef name, Interval range, int64_t hint, int64_t divisor) {
  require(range.min <= range.max && divisor > 0, "the size ", name.str(), " has no possible value");
  return makeSymbol({.kind = Atom::Kind::Symbol,
                     .range = range,
                     .divisor = divisor,
                     .name = name.str(),
                     .hint = std::clamp(hint, range.min, range.max)});
}

Expr Expr::index(llvm::StringRef name, const Expr &extent) {
  Interval last = extent.range() + Interval{-1, -1};
  return makeSymbol({.kind = Atom::Kind::Symbol,
                     .range = {0, std::max<int64_t>(last.max, 0)},
                     .name = name.str(),
                     .extent = extent});
}

Expr Expr::fromAtom(AtomRef atom) { return toExpr({1, {std::move(atom)}}); }

/// A lower bound that sees that s*t - s is not negative if t is at least 1. It writes each factor
/// as its minimum plus an excess, and gives up unless each product of excesses counts upwards.
static int64_t leastAboveMinima(llvm::ArrayRef<Term> terms) {
  constexpr int64_t none = -Interval::unbounded, largest = 1 << 20;
  constexpr size_t mostFactors = 4;
  if (llvm::none_of(terms, [](const Term &term) { return term.coefficient < 0; }) ||
      llvm::none_of(terms, [](const Term &term) { return term.factors.size() > 1; }))
    return none;
  llvm::SmallVector<std::pair<Term, __int128>> products = {{Term{1, {}}, 0}};
  for (const Term &term : terms) {
    auto isOutside = [](const AtomRef &f) { return f->range.min < 0 || f->range.min > largest; };
    if (term.factors.size() > mostFactors || !llvm::isInt<32>(term.coefficient) ||
        llvm::any_of(term.factors, isOutside))
      return none;
    for (unsigned chosen = 0; chosen < 1U << term.factors.size(); ++chosen) {
      Term excesses{1, {}};
      __int128 weight = term.coefficient;
      for (auto [position, factor] : llvm::enumerate(term.factors)) {
        if (chosen >> position & 1)
          excesses.factors.push_back(factor);
        else
          weight *= factor->range.min;
      }
      auto *same = llvm::find_if(
          products, [&](const auto &known) { return compareFactors(known.first, excesses) == 0; });
      if (same != products.end())
        same->second += weight;
      else if (weight != 0)
        products.emplace_back(std::move(excesses), weight);
    }
  }
  bool grows = llvm::all_of(llvm::drop_begin(products), [](auto &p) { return p.second >= 0; });
  return grows ? saturate(products.front().second) : none;
}

Expr Expr::fromTerms(llvm::SmallVector<Term, 4> terms, int64_t constant) {
  Expr result(constant);
  if (terms.empty())
    return result;
  auto less = [](const Term &a, const Term &b) { return compareFactors(a, b) < 0; };
  if (!llvm::is_sorted(terms, less))
    llvm::sort(terms, less);
  auto sum = std::make_shared<Sum>();
  for (Term &term : terms) {
    if (term.factors.empty())
      result.constant = add(result.constant, term.coefficient);
    else if (!sum->terms.empty() && compareFactors(sum->terms.back(), term) == 0)
      sum->terms.back().coefficient = add(sum->terms.back().coefficient, term.coefficient);
    else
      sum->terms.push_back(std::move(term));
  }
  llvm::erase_if(sum->terms, [](const Term &term) { return term.coefficient == 0; });
  if (sum->terms.empty())
    return result;

  sum->range = {0, 0};
  sum->hash = 0;
  for (const Term &term : sum->terms) {
    Interval range{term.coefficient, term.coefficient};
    sum->hash = llvm::hash_combine(sum->hash, term.coefficient);
    for (const AtomRef &factor : term.factors) {
      range = range * factor->range;
      sum->hash = llvm::hash_combine(sum->hash, factor->hash);
    }
    sum->range = sum->range + range;
  }
  sum->range.min = std::max(sum->range.min, leastAboveMinima(sum->terms));
  result.sum = std::move(sum);
  return result;
}

std::optional<int64_t> Expr::asConstant() const {
  return sum ? std::nullopt : std::optional(constant);
}

llvm::ArrayRef<Term> Expr::terms() const { return sum ? sum->terms : llvm::ArrayRef<Term>(); }

Interval Expr::range() const {
  Interval offset{constant, constant};
  return sum ? sum->range + offset : offset;
}

int64_t Expr::knownDivisor() const {
  int64_t divisor = std::abs(constant);
  for (const Term &term : terms()) {
    int64_t ofTerm = term.coefficient;
    for (const AtomRef &factor : term.factors)
      ofTerm = multiply(ofTerm, factor->divisor);
    divisor = std::gcd(divisor, ofTerm);
  }
  return divisor;
}

int64_t Expr::hint() const {
  return evaluate([](const Atom &symbol) { return symbol.hint; });
}

int64_t Expr::evaluate(llvm::function_ref<int64_t(const Atom &)> valueOf) const {
  return substitute([&](const Atom &symbol) { return Expr(valueOf(symbol)); }).constant;
}

bool Expr::dependsOn(llvm::StringRef symbol) const {
  bool found = false;
  forEachSymbol([&](const AtomRef &atom) { found |= atom->name == symbol; });
  return found;
}

void Expr::forEachSymbol(llvm::function_ref<void(const AtomRef &)> visit) const {
  for (const Term &term : terms()) {
    for (const AtomRef &factor : term.factors) {
      if (factor->kind == Atom::Kind::Symbol)
        visit(factor);
      factor->lhs.forEachSymbol(visit);
      factor->rhs.forEachSymbol(visit);
    }
  }
}

Expr Expr::substitute(llvm::function_ref<std::optional<Expr>(const Atom &)> replacement) const {
  Replaced replaced;
  return substituted(*this, replacement, replaced).value_or(*this);
}

Expr Expr::substitute(llvm::StringRef symbol, const Expr &replacement) const {
  return substitute([&](const Atom &atom) {
    return atom.name == symbol ? std::optional(replacement) : std::nullopt;
  });
}

bool operator==(const Expr &a, const Expr &b) {
  if (a.constant != b.constant || a.sum == b.sum)
    return a.constant == b.constant;
  return a.sum && b.sum && a.sum->hash == b.sum->hash && compareStructure(a, b) == 0;
}

llvm::hash_code hash_value(const Expr &e) { // NOLINT(readability-identifier-naming)
  return e.sum ? llvm::hash_combine(e.constant, e.sum->hash) : llvm::hash_value(e.constant);
}

/// a + factor * b. Merging keeps the terms in order, so that they need no sort.
static Expr addScaled(const Expr &a, const Expr &b, int64_t factor) {
  llvm::SmallVector<Term, 4> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  llvm::ArrayRef<Term> rest = a.terms();
  for (const Term &term : b.terms()) {
    int comparison = 1;
    while (!rest.empty() && (comparison = compareFactors(rest.front(), term)) < 0)
      terms.push_back(rest.consume_front());
    int64_t coefficient = multiply(term.coefficient, factor);
    if (comparison == 0)
      coefficient = add(coefficient, rest.consume_front().coefficient);
    if (coefficient != 0)
      terms.push_back({coefficient, term.factors});
  }
  llvm::append_range(terms, rest);
  return Expr::fromTerms(std::move(terms),
                         add(a.constantTerm(), multiply(b.constantTerm(), factor)));
}

Expr operator+(const Expr &a, const Expr &b) {
  if (a == 0 || b == 0)
    return a == 0 ? b : a;
  return addScaled(a, b, 1);
}

Expr operator-(const Expr &a) { return a * -1; }
Expr operator-(const Expr &a, const Expr &b) { return b == 0 ? a : addScaled(a, b, -1); }

Expr operator*(const Expr &a, const Expr &b) {
  if (a == 1 || b == 1)
    return a == 1 ? b : a;
  llvm::SmallVector<Term, 4> terms;
  auto scale = [&](const Expr &e, int64_t factor) {
    if (factor != 0)
      for (const Term &term : e.terms())
        terms.push_back({multiply(term.coefficient, factor), term.factors});
  };
  scale(a, b.constantTerm());
  scale(b, a.constantTerm());
  for (const Term &x : a.terms()) {
    for (const Term &y : b.terms()) {
      Term &term = terms.emplace_back(Term{multiply(x.coefficient, y.coefficient), {}});
      std::ranges::merge(
          x.factors, y.factors, std::back_inserter(term.factors),
          [](const AtomRef &p, const AtomRef &q) { return compareAtoms(*p, *q) < 0; });
    }
  }
  return Expr::fromTerms(std::move(terms), multiply(a.constantTerm(), b.constantTerm()));
}

} // namespace tcc
