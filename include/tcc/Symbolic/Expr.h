// One expression type for sizes, strides and indices.
//
// An Expr is an integer polynomial over atoms: symbols, and the floor division, remainder, minimum
// and maximum of other Exprs. It is kept in a normal form, so `==` compares structure, and every
// constructor simplifies with what the ranges of the symbols prove. That is what cancels a chain of
// reshapes, and what shows a load to be contiguous.
//
// The normal form is sound but not complete: `a == b` proves that two sizes are equal, while
// `a != b` only says that this was not proved.
//
// Exprs are immutable values that belong to no context. A constant allocates nothing. Arithmetic
// that overflows 64 bits, or divides by a constant zero, throws tcc::Error.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <iosfwd>
#include <limits>
#include <memory>
#include <optional>
#include <string>

namespace tcc {

/// A closed range of integers. The extreme values of int64_t stand for "no bound".
struct Interval {
  static constexpr int64_t unbounded = std::numeric_limits<int64_t>::max();
  int64_t min = -unbounded;
  int64_t max = unbounded;
};

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

/// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient;
  llvm::SmallVector<AtomRef, 2> factors;
};

class Expr {
public:
  Expr(int64_t constant = 0) : constant(constant) {} // NOLINT(google-explicit-constructor)

  /// A size known only at run time. Heuristics take it to be `hint`; proofs never do.
  static Expr symbol(llvm::StringRef name, Interval range = {0, Interval::unbounded},
                     int64_t hint = 0, int64_t divisor = 1);
  /// A coordinate in [0, extent). It is the constant 0 if the extent is 1.
  static Expr index(llvm::StringRef name, const Expr &extent);
  /// Reads what `str` writes, such as "2*s0{1,64,16} + (i floordiv 8) mod 3". Throws tcc::Error.
  static Expr parse(llvm::StringRef text);

  static Expr fromAtom(AtomRef atom);
  static Expr fromTerms(llvm::SmallVector<Term, 4> terms, int64_t constant);

  std::optional<int64_t> asConstant() const;
  bool isConstant() const { return !sum; }
  /// The expression is the sum of these two.
  llvm::ArrayRef<Term> terms() const;
  int64_t constantTerm() const { return constant; }

  Interval range() const;
  /// A number that divides every value of the expression; 0 if the expression is 0.
  int64_t knownDivisor() const;
  /// The value with each symbol at its hint.
  int64_t hint() const;
  int64_t evaluate(llvm::function_ref<int64_t(const Atom &symbol)> valueOf) const;

  bool dependsOn(llvm::StringRef symbol) const;
  void forEachSymbol(llvm::function_ref<void(const AtomRef &symbol)> visit) const;
  /// Replaces the symbols for which `replacement` returns a value, all at once, and simplifies.
  Expr substitute(llvm::function_ref<std::optional<Expr>(const Atom &symbol)> replacement) const;
  Expr substitute(llvm::StringRef symbol, const Expr &replacement) const;

  /// With `withRanges`, a symbol is written as name{min,max,hint[,divisor]}, as the IR needs.
  std::string str(bool withRanges = false) const;

  friend bool operator==(const Expr &a, const Expr &b);
  friend llvm::hash_code hash_value(const Expr &e); // NOLINT(readability-identifier-naming)

private:
  struct Sum;
  int64_t constant;
  std::shared_ptr<const Sum> sum;
};

struct Atom {
  enum class Kind : uint8_t { Symbol, FloorDiv, Mod, Min, Max };
  Kind kind;
  Interval range;
  int64_t divisor = 1;
  /// Of a symbol.
  std::string name;
  int64_t hint = 0;
  /// Of a symbol that is a coordinate: it is less than this.
  std::optional<Expr> extent;
  /// Of the other kinds.
  Expr lhs, rhs;
  llvm::hash_code hash;
};

Expr operator+(const Expr &a, const Expr &b);
Expr operator-(const Expr &a, const Expr &b);
Expr operator-(const Expr &a);
Expr operator*(const Expr &a, const Expr &b);
/// These three round as Python does. A divisor that is zero at run time gives an unspecified value.
Expr floorDiv(const Expr &a, const Expr &b);
Expr ceilDiv(const Expr &a, const Expr &b);
Expr mod(const Expr &a, const Expr &b);
Expr min(const Expr &a, const Expr &b);
Expr max(const Expr &a, const Expr &b);

/// True if `a <= b` holds for all values of the symbols. False means "not proved".
bool provablyLessOrEqual(const Expr &a, const Expr &b);
inline bool provablyLess(const Expr &a, const Expr &b) { return provablyLessOrEqual(a + 1, b); }

/// A total order that depends on structure alone: negative, zero or positive.
int compareStructure(const Expr &a, const Expr &b);

std::ostream &operator<<(std::ostream &stream, const Expr &e);

} // namespace tcc
