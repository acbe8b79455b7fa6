#include "prim/CustomVjp.h"

#include "prim/Locations.h"
#include "prim/Regions.h"
#include "prim/Rules.h"

using namespace mlir;

namespace tcc::prim {

static SmallVector<Value> valuesIn(ArrayRef<Tensor> tensors) {
  return llvm::map_to_vector(tensors, std::mem_fn(&Tensor::value));
}

Tensors customVjp(ArrayRef<Tensor> inputs, function_ref<Tensors()> forward,
                  function_ref<Tensors(const Tensors &, const Tensors &)> backward) {
  require(!inputs.empty(), "expected at least one input");
  Builder &b = inputs.front().builder();
  auto ofForward = std::make_unique<Block>(), ofBackward = std::make_unique<Block>();
  SmallVector<Type> types;
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(ofForward.get());
    llvm::append_range(types, YieldOp::create(b, valuesIn(forward())).getOperandTypes());
    auto addArguments = [&] {
      return llvm::map_to_vector<4>(
          types, [&](Type type) { return b.use(ofBackward->addArgument(type, b.getLoc())); });
    };
    Tensors results = addArguments(), cotangents = addArguments();
    b.setInsertionPointToEnd(ofBackward.get());
    Tensors gradients = backward(results, cotangents);
    require(gradients.size() == inputs.size(), "expected one gradient for each input");
    for (auto [input, gradient] : llvm::zip_equal(inputs, gradients))
      requireSame(gradient.type(), input.type(), "a gradient");
    YieldOp::create(b, valuesIn(gradients));
  }
  SmallVector<Value> given = valuesIn(inputs);
  SmallVector<Value> captured = isolate({ofForward.get(), ofBackward.get()}, given);
  auto op = CustomVjpOp::create(b, types, given, captured);
  op.getForward().push_back(ofForward.release());
  op.getBackward().push_back(ofBackward.release());
  return llvm::map_to_vector<4>(op.getResults(), [&](Value result) { return b.use(result); });
}

Tensor withDerivative(Tensor x, function_ref<Tensor()> value,
                      function_ref<Tensor(Tensor)> derivative) {
  auto backward = [&](const Tensors &y, const Tensors &g) {
    return Tensors{g[0] * derivative(y[0])};
  };
  return customVjp(x, [&] { return Tensors{value()}; }, backward).front();
}

TensorTypes CustomVjpOp::typeRule() {
  require(getNumResults() > 0, "expected at least one result");
  for (ValueRange values : {ValueRange(getInputs()), ValueRange(getResults())})
    for (Value value : values)
      requireElements(typeOf(value), Elements::Float);
  SmallVector<Type> ofBackward(getOperandTypes());
  llvm::append_range(ofBackward, getResultTypes());
  llvm::append_range(ofBackward, getResultTypes());
  requireRegion(getForward(), "forward", getOperandTypes(), getResultTypes());
  requireRegion(getBackward(), "backward", ofBackward, getInputs().getTypes());
  return llvm::map_to_vector<2>(getOutputs(), typeOf);
}

void CustomVjpOp::vjp(Gradients &grads) {
  SmallVector<Value> arguments(getOperands());
  llvm::append_range(arguments, getResults());
  for (Value result : getResults())
    arguments.push_back(grads.orZeros(result).value());
  SmallVector<Value> gradients = cloneBody(grads.builder(), getBackward(), arguments);
  for (auto [input, gradient] : llvm::zip_equal(getInputs(), gradients))
    grads.add(input, grads.use(gradient));
}

Value operandFor(Value argument) {
  auto own = dyn_cast<BlockArgument>(argument);
  auto op = own ? dyn_cast<CustomVjpOp>(own.getOwner()->getParentOp()) : nullptr;
  return op && own.getArgNumber() < op->getNumOperands() ? op->getOperand(own.getArgNumber())
                                                         : Value();
}

Value forwardValueOf(Value result) {
  auto op = result.getDefiningOp<CustomVjpOp>();
  if (!op)
    return {};
  Value yielded =
      op.getForward().front().back().getOperand(cast<OpResult>(result).getResultNumber());
  return isa<BlockArgument>(yielded) ? operandFor(yielded) : yielded;
}

void inlineCustomVjps(Operation *root) {
  root->walk([](CustomVjpOp op) {
    OpBuilder b(op);
    op->replaceAllUsesWith(cloneBody(b, op.getForward(), op.getOperands()));
    op.erase();
  });
}

Tensor withoutDerivative(Tensor x, StringRef message, ArrayRef<Tensor> sources) {
  return x.builder().make<NoDerivativeOp>(x.type(), message, x.value(), valuesIn(sources));
}
TensorType NoDerivativeOp::typeRule() { return getInput().getType(); }
Tensor NoDerivativeOp::decompose(Builder &b) { return b.use(getInput()); }
void NoDerivativeOp::vjp(Gradients &) { throw ErrorAt(getLoc(), getMessage().str()); }

} // namespace tcc::prim
