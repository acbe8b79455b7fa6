#include "kernel/Variant.h"

#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::kernel {

static constexpr StringLiteral generalAttribute = "kernel.variant_of";
static constexpr StringLiteral conditionsAttribute = "kernel.conditions";
static constexpr StringLiteral argumentsAttribute = "kernel.arguments";

std::optional<Variant> Variant::of(FuncOp kernel) {
  auto general = kernel->getAttrOfType<FlatSymbolRefAttr>(generalAttribute);
  if (!general)
    return std::nullopt;
  auto conditions = kernel->getAttrOfType<prim::ExprsAttr>(conditionsAttribute);
  auto arguments = kernel->getAttrOfType<prim::ExprsAttr>(argumentsAttribute);
  require(conditions && arguments && arguments.getValues().size() == kernel.getSizeSymbols().size(),
          "the variant ", kernel.getName().str(),
          " needs conditions, and an argument for each size");
  return Variant{general, Shape(conditions.getValues()), Shape(arguments.getValues())};
}

void Variant::attachTo(FuncOp kernel) const {
  kernel->setAttr(generalAttribute, general);
  kernel->setAttr(conditionsAttribute, prim::ExprsAttr::get(kernel.getContext(), conditions));
  kernel->setAttr(argumentsAttribute, prim::ExprsAttr::get(kernel.getContext(), arguments));
}

Expr inProgramSizes(FuncOp kernel, const Expr &e) {
  std::optional<Variant> variant = Variant::of(kernel);
  if (!variant)
    return e;
  SmallVector<Expr> symbols = kernel.getSizeSymbols();
  return e.substitute([&](const Atom &symbol) -> std::optional<Expr> {
    for (auto [own, argument] : llvm::zip_equal(symbols, variant->arguments))
      if (own.dependsOn(symbol.name))
        return argument;
    return std::nullopt;
  });
}

} // namespace tcc::kernel
