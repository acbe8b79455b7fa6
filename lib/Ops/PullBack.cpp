#include "PullBack.h"

#include "Axes.h"
#include "Pointwise.h"
#include "prim/Vjp.h"
#include "tcc/Ops/ViewPath.h"

using namespace mlir;

namespace tcc::ops {

Tensor pullBack(function_ref<Tensor(Tensor)> f, Tensor x, Tensor gradient) {
  prim::Builder &b = x.builder();
  ViewTracer tracer(widenFloat(x));
  Value start = tracer.placeholder().value();
  Tensor y = f(tracer.placeholder());
  requireSizes("the gradient", gradient, y.sizes());

  Value cotangent = convert(gradient, y.dtype()).value();
  prim::OpRange ops(std::next(start.getDefiningOp()->getIterator()), b.getInsertionPoint());
  prim::Gradients grads = prim::vjp(b, ops, y.value(), cotangent, start);
  return grads.of(start) ? convert(grads.of(start), x.dtype()) : fullLike(x, 0);
}

} // namespace tcc::ops
