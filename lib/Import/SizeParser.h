// A file spells sizes in three ways, all of them Python expressions: sympy's constructors
// (`Mul(Integer(8), Symbol('s0'))`), sympy's infix (`8*s0`), and the source of guards
// (`L['x'].size()[0] % 8 == 0`). One parser reads them all, and executes nothing.
#pragma once

#include "tcc/Symbolic/Expr.h"

namespace tcc::importer {

/// A number that a guard reads from an input.
struct InputReference {
  /// The keys and attributes that lead from `L` to the input.
  llvm::SmallVector<std::string> path;
  /// "size", "stride" or "storage_offset"; empty if the input is itself the number.
  llvm::StringRef property;
  int64_t dim = 0;
};

/// What a text is read as. The first two may be tidied, since fake propagation checks them.
enum class SizeUse : uint8_t {
  Recorded,
  /// A stride has `Max(1, size)` where it means the size, which differs only in empty tensors.
  Stride,
  Exact,
};

struct SizeScope {
  llvm::function_ref<Expr(llvm::StringRef name)> symbol;
  /// The value, and what to call it in a message. Null where there are no inputs to name.
  llvm::function_ref<std::pair<Expr, std::string>(const InputReference &)> input;
  SizeUse use = SizeUse::Recorded;
};

struct ParsedSize {
  /// A truth, if the text is a condition.
  Expr value;
  /// If the text is an equation: its left side less its right.
  std::optional<Expr> difference;
  /// The text, with the inputs as `SizeScope::input` calls them.
  std::string spelling;
};

/// Throws tcc::Error.
ParsedSize parseSize(llvm::StringRef text, const SizeScope &scope);

} // namespace tcc::importer
