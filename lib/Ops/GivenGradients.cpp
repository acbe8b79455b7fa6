// tcc's own ops, which attach a backward pass that the file spells out to its forward values.
//
// The ops of forward stay where they are, visible to every pass, and a prim.custom_vjp passes
// their results through. Those of backward follow them in the file, and read placeholders for the
// gradients that will arrive.
#include "tcc/Ops/GivenGradients.h"

#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"
#include "prim/CustomVjp.h"
#include "prim/Rewrite.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace tcc::ops {
namespace {

using Placeholder = UnrealizedConversionCastOp;

/// A backward is recorded with gradients off, so the file cannot tell how to differentiate it.
Tensor differentiableOnce(Tensor gradient, const Tensors &inputs, const Tensors &cotangents) {
  Tensors sources = inputs;
  sources.append(cotangents);
  return withoutDerivative(gradient,
                           "a backward that was recorded in the file has no derivative of its own; "
                           "write this function with ops that PyTorch differentiates",
                           sources);
}

/// The value of `self`, whose derivative by each of `primals` is given.
Tensor withGradients(Tensor self, const Tensors &primals, const Tensors &gradients) {
  require(primals.size() == gradients.size(), "expected one gradient for each primal");
  Tensor result = detach(self);
  if (primals.empty())
    return result;
  require(self.numElements() == 1 && isFloat(self.dtype()), "the loss must be one float");
  auto backward = [&](const Tensors &, const Tensors &cotangents) {
    Tensors scaled;
    for (auto [primal, gradient] : llvm::zip_equal(primals, gradients)) {
      requireSizes("a gradient", gradient, primal.sizes());
      DType wide = widenFloat(primal).dtype();
      Tensor term = reshape(convert(cotangents[0], wide), {}) * convert(gradient, wide);
      scaled.push_back(differentiableOnce(convert(term, primal.dtype()), {primal}, cotangents));
    }
    return scaled;
  };
  return customVjp(primals, [&] { return Tensors{result}; }, backward).front();
}

Tensor incomingGradient(Tensor output, const Tensors &inputs) {
  require(isFloat(output.dtype()) && !inputs.empty(), "expected a float output, and some inputs");
  prim::Builder &b = output.builder();
  return b.use(Placeholder::create(b, output.type(), ValueRange()).getResult(0));
}

Tensors withBackward(const Tensors &outputs, const Tensors &incoming, const Tensors &inputs,
                     const Tensors &gradients) {
  require(!outputs.empty() && outputs.size() == incoming.size() &&
              inputs.size() == gradients.size(),
          "expected one gradient for each input and each output");
  prim::Builder &b = outputs.front().builder();
  Operation *first = nullptr;
  for (auto [output, gradient] : llvm::zip_equal(outputs, incoming)) {
    auto op = gradient.value().getDefiningOp<Placeholder>();
    require(op && op->getBlock() == b.getBlock() && gradient.type() == output.type(),
            "the gradient of each output must come from tcc::incoming_gradient");
    first = first && first->isBeforeInBlock(op) ? first : op;
  }
  auto traced = llvm::make_range(first->getIterator(), b.getInsertionPoint());
  auto backward = [&](const Tensors &, const Tensors &cotangents) {
    IRMapping copies;
    for (auto [placeholder, cotangent] : llvm::zip_equal(incoming, cotangents))
      copies.map(placeholder.value(), cotangent.value());
    for (Operation &op : traced)
      if (llvm::any_of(op.getOperands(), [&](Value operand) { return copies.contains(operand); }))
        dropEffects(b.clone(op, copies));
    return llvm::map_to_vector<4>(gradients, [&](Tensor gradient) {
      return differentiableOnce(b.use(copies.lookupOrDefault(gradient.value())), inputs,
                                cotangents);
    });
  };
  return customVjp(inputs, [&] { return outputs; }, backward);
}

} // namespace

void eraseTracedBackwards(Operation *function) {
  llvm::SetVector<Operation *> traced;
  auto isTraced = [&](Value value) { return traced.contains(value.getDefiningOp()); };
  function->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<Placeholder>(op) || llvm::any_of(op->getOperands(), isTraced))
      traced.insert(op);
  });
  require(
      llvm::none_of(traced, [](Operation *op) { return op->hasTrait<OpTrait::IsTerminator>(); }),
      "a result depends on tcc::incoming_gradient, which has a value only in backward");
  for (Operation *op : llvm::reverse(traced))
    op->erase();
}

void addGivenGradients(OpTable &ops) {
  ops.add("tcc::with_gradients(Tensor self, Tensor[] primals, Tensor[] gradients) -> Tensor",
          withGradients);
  ops.add("tcc::incoming_gradient(Tensor output, Tensor[] inputs) -> Tensor", incomingGradient);
  ops.add("tcc::with_backward(Tensor[] outputs, Tensor[] incoming, Tensor[] inputs, "
          "Tensor[] gradients) -> Tensor[]",
          withBackward);
}

} // namespace tcc::ops
