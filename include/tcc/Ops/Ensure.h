// What a definition needs of dynamic sizes is proved now, or else checked on entry to every call:
//
//   require(ensureEqual(b, mod(size, 2), 0), "cannot halve a size of ", size);
//
// Each `ensure` returns false if the rule never holds, or does not hold for the example inputs.
// For constants it is the plain comparison.
#pragma once

#include "prim/Tensor.h"

namespace tcc::ops {

[[nodiscard]] bool ensureAtMost(prim::Builder &b, const Expr &small, const Expr &large);
[[nodiscard]] bool ensureLess(prim::Builder &b, const Expr &small, const Expr &large);
[[nodiscard]] bool ensureEqual(prim::Builder &b, const Expr &one, const Expr &other);
[[nodiscard]] bool ensureDifferent(prim::Builder &b, const Expr &one, const Expr &other);
/// `holds` is a truth (tcc/Symbolic/Relations.h), and `rule` says it to the user.
[[nodiscard]] bool ensure(prim::Builder &b, const Expr &holds, llvm::StringRef rule);

/// Whether a truth is proved, or is checked on entry already.
bool isEnsured(prim::Builder &b, const Expr &holds);
/// `size` in the user's terms, for a rule.
std::string spell(prim::Builder &b, const Expr &size);

/// `x` with its sizes written as `sizes`, which must be ensured to equal them.
prim::Tensor relabel(prim::Tensor x, ShapeRef sizes);
/// Likewise, but it ensures that itself. Null if that fails.
prim::Tensor ensureSizes(prim::Tensor x, ShapeRef sizes);

} // namespace tcc::ops
