#include "prim/Vjp.h"

#include "prim/Locations.h"
#include "prim/Rules.h"

using namespace mlir;

namespace tcc::prim {
namespace {

bool holdsFloats(Value value) { return isFloat(typeOf(value).getDtype()); }

/// The operands to which the gradient of a result may go.
ValueRange gradientOperands(Operation &op) {
  if (auto custom = dyn_cast<CustomVjpOp>(op))
    return custom.getInputs();
  return isa<DetachOp>(op) ? ValueRange() : op.getOperands();
}

void applyRule(Operation *op, Gradients &grads) {
  if (auto rule = dyn_cast<Differentiable>(op))
    rule.vjp(grads);
  else if (!op->hasTrait<ZeroGradient>())
    throw ErrorAt(op->getLoc(), concatenate("a gradient flows through this line, but its ",
                                            op->getName().getStringRef().str(),
                                            " has no derivative; detach() the result"));
}

} // namespace

void propagateActivity(Operation &op, DenseSet<Value> &active) {
  if (llvm::any_of(gradientOperands(op), [&](Value operand) { return active.contains(operand); }))
    active.insert_range(llvm::make_filter_range(op.getResults(), holdsFloats));
}

DenseSet<Value> findActive(OpRange ops, ValueRange inputs) {
  DenseSet<Value> active(llvm::from_range, llvm::make_filter_range(inputs, holdsFloats));
  for (Operation &op : ops)
    propagateActivity(op, active);
  return active;
}

DenseSet<Value> findReached(OpRange ops, Value output) {
  DenseSet<Value> reached = {output};
  for (Operation &op : llvm::reverse(ops))
    if (llvm::any_of(op.getResults(), [&](Value result) { return reached.contains(result); }))
      reached.insert_range(llvm::make_filter_range(gradientOperands(op), holdsFloats));
  return reached;
}

Gradients vjp(Builder &b, OpRange ops, ValueRange outputs, ValueRange cotangents,
              ValueRange inputs) {
  // The new ops may land inside the range.
  auto forward = llvm::to_vector(llvm::make_pointer_range(ops));
  Gradients grads(b, findActive(ops, inputs));
  for (auto [output, cotangent] : llvm::zip_equal(outputs, cotangents))
    grads.add(output, b.use(cotangent));
  for (Operation *op : llvm::reverse(forward)) {
    b.setLoc(op->getLoc());
    if (llvm::any_of(op->getResults(), [&](Value result) { return !!grads.of(result); }))
      applyRule(op, grads);
  }
  return grads;
}

} // namespace tcc::prim
