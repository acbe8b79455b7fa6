#include "PullBack.h"

#include "Axes.h"
#include "Pointwise.h"
#include "prim/Gradients.h"
#include "tcc/Ops/ViewPath.h"

using namespace mlir;

namespace tcc::ops {

Tensor pullBack(function_ref<Tensor(Tensor)> f, Tensor x, Tensor gradient) {
  prim::Builder &b = x.builder();
  ViewTracer tracer(widenFloat(x));
  Value start = tracer.standIn().value();
  Tensor y = f(tracer.standIn());
  requireSizes("the gradient", gradient, y.sizes());

  DenseSet<Value> active{start};
  SmallVector<Operation *> steps;
  for (Operation &op :
       llvm::make_range(std::next(start.getDefiningOp()->getIterator()), b.getInsertionPoint())) {
    if (!isa<prim::DetachOp>(op) && isFloat(prim::typeOf(op.getResult(0)).getDtype()) &&
        llvm::any_of(op.getOperands(), [&](Value operand) { return active.contains(operand); })) {
      active.insert(op.getResult(0));
      steps.push_back(&op);
    }
  }

  prim::Gradients grads(b, active);
  grads.add(y.value(), convert(gradient, y.dtype()));
  for (Operation *op : llvm::reverse(steps))
    if (auto rule = dyn_cast<prim::Differentiable>(op); rule && grads.of(op->getResult(0)))
      rule.vjp(grads);
  return grads.of(start) ? convert(grads.of(start), x.dtype()) : fullLike(x, 0);
}

} // namespace tcc::ops
