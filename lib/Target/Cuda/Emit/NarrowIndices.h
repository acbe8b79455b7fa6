#pragma once

#include "tcc/Symbolic/Shape.h"

#include <unordered_map>
#include <unordered_set>

namespace tcc::emit {

/// Decides which indices a narrow variant computes in 32 bits though no range proves that enough,
/// and gathers what the run-time sizes must then satisfy.
class NarrowIndices {
public:
  /// Whether `index` fits at the size hints. If so, the conditions make sure of it from now on.
  bool assumeFits(const Expr &index);
  /// Each holds when it is not negative.
  Shape conditions() const;

private:
  /// A bound on the absolute value, in terms of the sizes alone.
  Expr magnitude(const Expr &e);
  Expr magnitude(const AtomRef &atom);

  struct HashExpr {
    size_t operator()(const Expr &e) const { return hash_value(e); }
  };
  std::unordered_map<Expr, Expr, HashExpr> ofAtoms;
  std::unordered_set<Expr, HashExpr> seen;
  /// Those that no other is proved to exceed.
  Shape bounds;
};

} // namespace tcc::emit
