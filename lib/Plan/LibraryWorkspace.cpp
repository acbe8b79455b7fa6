#include "LibraryWorkspace.h"

#include <set>

namespace tcc::plan {
namespace {

/// The maximum of many symbolic sizes is slow to simplify and to evaluate, and a little too little
/// costs only speed. So this takes those that lead when all symbols, or all but one, are large.
Expr roughMaximumOf(llvm::ArrayRef<Expr> needs) {
  constexpr int64_t large = 1024;
  std::set<std::string> smallOnes = {""};
  for (const Expr &need : needs)
    need.forEachSymbol([&](const AtomRef &symbol) { smallOnes.insert(symbol->name); });
  Expr most;
  for (const std::string &small : smallOnes) {
    auto bytesOf = [&](const Expr &need) {
      return need.evaluate([&](const Atom &symbol) {
        return std::clamp(symbol.name == small ? 1 : large, symbol.range.min, symbol.range.max);
      });
    };
    most = max(most, *std::ranges::max_element(needs, {}, bytesOf));
  }
  return most;
}

} // namespace

Expr libraryWorkspaceOf(llvm::ArrayRef<mlir::func::FuncOp> entries) {
  int64_t fixed = 0;
  llvm::SmallVector<Expr> varying;
  auto need = [&](const Expr &bytes) {
    if (bytes.isConstant())
      fixed = std::max(fixed, bytes.constantTerm());
    else
      varying.push_back(bytes);
  };
  for (mlir::func::FuncOp entry : entries)
    for (LibraryCall call : entry.getOps<LibraryCall>())
      llvm::for_each(call.scratchBytes(), need);
  return varying.empty() ? fixed : max(fixed, roughMaximumOf(varying));
}

} // namespace tcc::plan
