#include "OwnSizes.h"

#include "prim/Port.h"

#include "mlir/IR/AttrTypeSubElements.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace tcc {
namespace {

using ChangeSize = function_ref<Expr(const Expr &)>;

/// A replacer of each size within a type or an attribute.
AttrTypeReplacer replacerOf(ChangeSize change) {
  AttrTypeReplacer replacer;
  auto changeAll = [change](ShapeRef sizes) { return llvm::map_to_vector(sizes, change); };
  replacer.addReplacement(
      [=](prim::TensorType type) -> Type { return type.with(changeAll(type.getSizes())); });
  replacer.addReplacement([=](prim::ExprsAttr list) -> Attribute {
    return prim::ExprsAttr::get(list.getContext(), changeAll(list.getValues()));
  });
  replacer.addReplacement([=](prim::ExprAttr one) -> Attribute {
    return prim::ExprAttr::get(one.getContext(), change(one.getValue()));
  });
  return replacer;
}

void changeSizes(func::FuncOp primary, ChangeSize change) {
  AttrTypeReplacer replacer = replacerOf(change);
  for (func::FuncOp entry : prim::groupOf(primary))
    replacer.recursivelyReplaceElementsIn(entry, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
}

auto collectorOf(llvm::StringSet<> &names) {
  return [&names](const Expr &size) {
    size.forEachSymbol([&](const AtomRef &symbol) { names.insert(symbol->name); });
    return size;
  };
}

} // namespace

void separateSizes(ModuleOp program) {
  prim::Entries primaries = prim::primaryEntriesOf(program);
  llvm::StringSet<> ofInputs;
  std::vector<llvm::StringSet<>> used(primaries.size());
  llvm::StringMap<int> users;
  auto collect = collectorOf(ofInputs);
  for (auto [entry, names] : llvm::zip_equal(primaries, used)) {
    AttrTypeReplacer inputs = replacerOf(collect);
    for (auto [index, type] : llvm::enumerate(entry.getArgumentTypes()))
      if (prim::argumentPort(entry, index).role == prim::Role::Input)
        inputs.replace(type);
    changeSizes(entry, collectorOf(names));
    for (StringRef name : names.keys())
      ++users[name];
  }

  auto isShared = [&](StringRef name) { return ofInputs.contains(name) && users[name] > 1; };
  for (auto [entry, names] : llvm::zip_equal(primaries, used)) {
    if (llvm::none_of(names.keys(), isShared))
      continue;
    std::string prefix = entry.getName().str() + "_";
    changeSizes(entry, [&](const Expr &size) {
      return size.substitute([&](const Atom &symbol) -> std::optional<Expr> {
        if (!ofInputs.contains(symbol.name))
          return std::nullopt;
        return Expr::symbol(prefix + symbol.name, symbol.range, symbol.hint, symbol.divisor);
      });
    });
  }
}

} // namespace tcc
