#include "prim/Custom.h"

#include "prim/GivenBackward.h"
#include "prim/Locations.h"
#include "prim/Rules.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tcc::prim {
namespace {

bool isFloatTensor(Type type) { return isFloat(cast<TensorType>(type).getDtype()); }

/// The op for each result of the call, or null where nothing uses it. The call has an operand.
SmallVector<CustomOp> siblingsOf(CustomOp op) {
  SmallVector<CustomOp> siblings(op.getSignature().getNumResults());
  for (Operation *user : op->getOperand(0).getUsers())
    if (auto other = dyn_cast<CustomOp>(user); other && callOf(other) == callOf(op))
      siblings[other.getYields()] = other;
  return siblings;
}

/// Another result of the same call, beside `op`.
CustomOp makeSibling(Builder &b, CustomOp op, size_t result) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointAfter(op);
  auto sibling = cast<CustomOp>(b.clone(*op));
  sibling.setYields(static_cast<int64_t>(result));
  sibling->getResult(0).setType(op.getSignature().getResult(result));
  return sibling;
}

} // namespace

std::string customSymbol(StringRef callee) {
  auto [space, name] = callee.split("::");
  std::string symbol = (space + "_" + name).str();
  std::ranges::replace_if(symbol, [](char c) { return !llvm::isAlnum(c); }, '_');
  return symbol;
}

TensorType CustomOp::typeRule() {
  FunctionType signature = getSignature();
  require(getNames().size() == getValues().size(), "expected one value for each name");
  require(llvm::count_if(getValues(), llvm::IsaPred<UnitAttr>) == getNumOperands(),
          "expected one unit among the values for each operand");
  require(signature.getNumInputs() == getNumOperands() && getYields() >= 0 &&
              getYields() < signature.getNumResults() &&
              llvm::all_of(signature.getResults(), llvm::IsaPred<TensorType>) &&
              llvm::equal(signature.getInputs(), getInputs().getTypes()),
          "the signature does not fit the operands and the result");
  return cast<TensorType>(signature.getResult(getYields()));
}

Expr CustomOp::flops() { return 0; }

// One call takes the gradients of all the results, and is made by the first result that has one.
void CustomOp::vjp(Gradients &grads) {
  if (applyGivenBackward(*this, grads))
    return;
  std::string name = getCallee().str(), backward = name + "_backward";
  if (!getHasBackward())
    throw ErrorAt(getLoc(), concatenate("the custom op ", name, " has no backward; define ",
                                        customSymbol(backward), " in C and give --custom-backward=",
                                        name, ", or export a joint graph, or detach() its result"));
  SmallVector<CustomOp> siblings = siblingsOf(*this);
  for (CustomOp other : ArrayRef(siblings).take_front(getYields()))
    if (other && grads.of(other))
      return;

  Builder &b = grads.of(getResult()).builder();
  SmallVector<Attribute> names(getNames().getValue()), values(getValues().getValue());
  SmallVector<Value> operands(getInputs());
  auto pass = [&](const std::string &argument, Value value) {
    names.push_back(b.getStringAttr(argument));
    values.push_back(b.getUnitAttr());
    operands.push_back(value);
  };
  for (auto [index, sibling] : llvm::enumerate(siblings)) {
    Tensor output = grads.use(sibling ? sibling : makeSibling(b, *this, index));
    pass(concatenate("output.", index), output.value());
    if (!isFloat(output.dtype()))
      continue;
    Tensor gradient = grads.of(output.value());
    pass(concatenate("grad.output.", index), (gradient ? gradient : fullLike(output, 0)).value());
  }

  auto primals =
      llvm::filter_to_vector(getInputs(), [](Value v) { return isFloatTensor(v.getType()); });
  FunctionType signature = b.getFunctionType(ValueRange(operands), ValueRange(primals));
  for (auto [index, primal] : llvm::enumerate(primals))
    if (grads.wants(primal))
      grads.add(primal, b.make<CustomOp>(typeOf(primal), operands, backward, b.getArrayAttr(names),
                                         b.getArrayAttr(values), signature, getSite(),
                                         static_cast<int64_t>(index), /*has_backward=*/false));
}

} // namespace tcc::prim
