#include "kernel/Variant.h"

#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::kernel {

std::optional<Variant> Variant::of(FuncOp kernel) {
  FlatSymbolRefAttr general = generalAttribute.of(kernel);
  if (!general)
    return std::nullopt;
  prim::ExprsAttr conditions = conditionsAttribute.of(kernel);
  prim::ExprsAttr arguments = argumentsAttribute.of(kernel);
  require(conditions && arguments && arguments.getValues().size() == kernel.getSizeSymbols().size(),
          "the variant ", kernel.getName().str(),
          " needs conditions, and an argument for each size");
  return Variant{general, Shape(conditions.getValues()), Shape(arguments.getValues())};
}

void Variant::attachTo(FuncOp kernel) const {
  generalAttribute.set(kernel, general);
  conditionsAttribute.set(kernel, prim::ExprsAttr::get(kernel.getContext(), conditions));
  argumentsAttribute.set(kernel, prim::ExprsAttr::get(kernel.getContext(), arguments));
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
