#include "prim/Guards.h"

#include "prim/Port.h"
#include "tcc/Support/Error.h"
#include "tcc/Symbolic/Relations.h"

using namespace mlir;

namespace tcc::prim {

SmallVector<Guard> guardsOf(Operation *owner) {
  return llvm::map_to_vector(guardsAttribute.of(owner), [](GuardAttr guard) {
    return Guard{guard.getHolds().getValue(), guard.getRule().getValue()};
  });
}

void addGuard(Operation *owner, const Guard &guard) {
  auto isSame = [&](const Guard &known) { return known.holds == guard.holds; };
  if (guard.holds == 1 || llvm::any_of(guardsOf(owner), isSame))
    return;
  MLIRContext *context = owner->getContext();
  guardsAttribute.append(owner, GuardAttr::get(context, ExprAttr::get(context, guard.holds),
                                               StringAttr::get(context, guard.rule)));
}

std::optional<std::string> spellSize(func::FuncOp function, const Expr &size) {
  llvm::StringMap<Expr> spellings;
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
    auto tensor = dyn_cast<TensorType>(type);
    if (!tensor || llvm::all_of(tensor.getSizes(), std::mem_fn(&Expr::isConstant)))
      continue;
    Port input = argumentPort(function, index);
    for (auto [dim, own] : llvm::enumerate(tensor.getSizes())) {
      Expr shown = Expr::symbol(input.meaning == Meaning::Number
                                    ? input.name
                                    : concatenate(input.name, ".size(", dim, ")"));
      if (own == size && !size.isConstant())
        return shown.str();
      if (std::optional<Linear> linear = asLinear(own))
        spellings.try_emplace(linear->symbol->name,
                              floorDiv(shown - linear->offset, linear->scale));
    }
  }
  bool isDetermined = true;
  Expr spelled = size.substitute([&](const Atom &symbol) {
    isDetermined &= spellings.contains(symbol.name);
    return spellings.lookup(symbol.name);
  });
  if (!isDetermined)
    return std::nullopt;
  std::string text = spelled.str();
  for (auto [word, sign] :
       {std::pair<StringRef, StringRef>(" floordiv ", " // "), {" mod ", " % "}})
    for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at))
      text.replace(at, word.size(), sign);
  return text;
}

} // namespace tcc::prim
