#include "prim/GivenBackward.h"

#include "prim/Rules.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace tcc::prim {
namespace {

constexpr llvm::StringLiteral standInName = "tcc::incoming_gradient", ruleName = "tcc::backward";

bool isStandIn(Value value) {
  auto op = value.getDefiningOp<CustomOp>();
  return op && op.getCallee() == standInName;
}

Tensor opaque(StringRef callee, TensorType type, ArrayRef<Tensor> operands) {
  Builder &b = operands.front().builder();
  auto values = llvm::map_to_vector(operands, [](Tensor x) { return x.value(); });
  return b.make<CustomOp>(
      type, values, callee.str(),
      b.getArrayAttr(SmallVector<Attribute>(values.size(), b.getStringAttr(""))),
      b.getArrayAttr(SmallVector<Attribute>(values.size(), b.getUnitAttr())),
      /*has_backward=*/true);
}

} // namespace

Tensor incomingGradient(Tensor output, ArrayRef<Tensor> inputs) {
  require(isFloat(output.dtype()) && !inputs.empty(), "expected a float output, and some inputs");
  return opaque(standInName, output.type(), inputs);
}

SmallVector<Tensor, 4> withBackward(ArrayRef<Tensor> outputs, ArrayRef<Tensor> incoming,
                                    ArrayRef<Tensor> inputs, ArrayRef<Tensor> gradients) {
  require(!outputs.empty() && outputs.size() == incoming.size() &&
              inputs.size() == gradients.size(),
          "expected one gradient for each input and each output");
  require(llvm::all_of(incoming, [](Tensor x) { return isStandIn(x.value()); }),
          "the gradients of the outputs must come from ", standInName.str());
  SmallVector<Tensor> operands(incoming);
  for (auto [input, gradient] : llvm::zip_equal(inputs, gradients)) {
    requireSame(gradient.type(), input.type(), "a gradient");
    operands.append({input, detach(gradient)});
  }
  // The sweep reaches the rule through this sum, and by then knows every output's gradient.
  Tensor rule = opaque(ruleName, outputs[0].builder().tensorType({}, DType::F32), operands);
  SmallVector<Tensor, 4> results;
  for (auto [output, standIn] : llvm::zip_equal(outputs, incoming))
    results.push_back(redirect(output, standIn + convert(rule, standIn.dtype())));
  return results;
}

bool applyGivenBackward(CustomOp op, Gradients &grads) {
  if (op.getCallee() != ruleName)
    return op.getCallee() == standInName;
  ValueRange rest = op.getInputs();
  IRMapping real;
  Operation *first = op;
  for (; !rest.empty() && isStandIn(rest.front()); rest = rest.drop_front()) {
    Tensor gradient = grads.of(rest.front());
    real.map(rest.front(), (gradient ? gradient : fullLike(grads.use(rest.front()), 0)).value());
    Operation *standIn = rest.front().getDefiningOp();
    first = standIn->isBeforeInBlock(first) ? standIn : first;
  }
  require(rest.size() % 2 == 0, "expected a gradient for each input");

  Builder &b = grads.of(op.getResult(0)).builder();
  for (Operation *step = first; step != op; step = step->getNextNode())
    if (llvm::any_of(step->getOperands(), [&](Value operand) { return real.contains(operand); }))
      b.clone(*step, real);
  for (; !rest.empty(); rest = rest.drop_front(2))
    grads.add(rest[0], grads.use(real.lookupOrDefault(rest[1])));
  return true;
}

} // namespace tcc::prim
