#include "prim/Custom.h"

#include "prim/Locations.h"
#include "prim/Rules.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tcc::prim {

std::string customSymbol(StringRef callee) {
  auto [space, name] = callee.split("::");
  std::string symbol = (space + "_" + name).str();
  std::ranges::replace_if(symbol, [](char c) { return !llvm::isAlnum(c); }, '_');
  return symbol;
}

TensorTypes CustomOp::typeRule() {
  require(getNames().size() == getValues().size(), "expected one value for each name");
  require(llvm::count_if(getValues(), llvm::IsaPred<UnitAttr>) == getNumOperands(),
          "expected one unit among the values for each operand");
  require(!getOutputs().empty(), "expected at least one result");
  return llvm::map_to_vector<2>(getOutputs(), typeOf);
}

Expr CustomOp::flops() { return 0; }

// One call takes the gradients of all the results.
void CustomOp::vjp(Gradients &grads) {
  std::string name = getCallee().str(), backward = name + "_backward";
  if (!getHasBackward())
    throw ErrorAt(getLoc(), concatenate("the custom op ", name, " has no backward; define ",
                                        customSymbol(backward), " in C and give --custom-backward=",
                                        name, ", or export a joint graph, or detach() its result"));

  Builder &b = grads.builder();
  SmallVector<Attribute> names(getNames().getValue()), values(getValues().getValue());
  SmallVector<Value> operands(getInputs());
  auto pass = [&](const std::string &argument, Value value) {
    names.push_back(b.getStringAttr(argument));
    values.push_back(b.getUnitAttr());
    operands.push_back(value);
  };
  for (auto [index, result] : llvm::enumerate(getOutputs())) {
    Tensor output = grads.use(result);
    pass(concatenate("output.", index), output.value());
    if (!isFloat(output.dtype()))
      continue;
    pass(concatenate("grad.output.", index), grads.orZeros(result).value());
  }

  auto primals =
      llvm::filter_to_vector(getInputs(), [](Value v) { return isFloat(typeOf(v).getDtype()); });
  auto call = b.makeOp<CustomOp>(ValueRange(primals), operands, backward, b.getArrayAttr(names),
                                 b.getArrayAttr(values), /*has_backward=*/false);
  for (auto [primal, gradient] : llvm::zip_equal(primals, call.getOutputs()))
    grads.add(primal, b.use(gradient));
}

} // namespace tcc::prim
