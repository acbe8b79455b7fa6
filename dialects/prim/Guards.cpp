#include "prim/Guards.h"

#include "prim/Port.h"
#include "tcc/Support/Error.h"
#include "tcc/Symbolic/Relations.h"

using namespace mlir;

namespace tcc::prim {

SmallVector<Guard> guardsOf(Operation *owner) {
  SmallVector<Guard> guards;
  auto list = owner->getAttrOfType<ArrayAttr>(guardsAttribute);
  require(list || !owner->hasAttr(guardsAttribute), guardsAttribute.str(), " must be a list");
  for (Attribute element : list ? list.getValue() : ArrayRef<Attribute>()) {
    auto fields = dyn_cast<DictionaryAttr>(element);
    auto holds = fields ? fields.getAs<ExprAttr>("holds") : nullptr;
    auto rule = fields ? fields.getAs<StringAttr>("rule") : nullptr;
    require(holds && rule, "a guard must have an expression 'holds' and a string 'rule'");
    guards.push_back({holds.getValue(), rule.getValue()});
  }
  return guards;
}

void addGuard(Operation *owner, const Guard &guard) {
  auto isSame = [&](const Guard &known) { return known.holds == guard.holds; };
  if (guard.holds == 1 || llvm::any_of(guardsOf(owner), isSame))
    return;
  mlir::Builder b(owner->getContext());
  SmallVector<Attribute> all;
  if (auto list = owner->getAttrOfType<ArrayAttr>(guardsAttribute))
    llvm::append_range(all, list);
  all.push_back(
      b.getDictionaryAttr({b.getNamedAttr("holds", ExprAttr::get(b.getContext(), guard.holds)),
                           b.getNamedAttr("rule", b.getStringAttr(guard.rule))}));
  owner->setAttr(guardsAttribute, b.getArrayAttr(all));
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
