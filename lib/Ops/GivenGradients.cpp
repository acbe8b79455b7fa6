// tcc's own ops, which attach a backward pass that the file spells out to its forward values.
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"
#include "prim/GivenBackward.h"

namespace tcc::ops {
namespace {

/// The value of `self`, whose derivative by each of `primals` is given.
Tensor withGradients(Tensor self, const Tensors &primals, const Tensors &gradients) {
  require(primals.size() == gradients.size(), "expected one gradient for each primal");
  Tensor result = detach(self);
  if (primals.empty())
    return result;
  require(self.numElements() == 1, "the loss must have one element");
  // Only the slope of this sum matters, so it is never computed.
  Tensor tangent;
  for (auto [primal, gradient] : llvm::zip_equal(primals, gradients)) {
    requireSizes("a gradient", gradient, primal.sizes());
    Tensor x = widenFloat(primal);
    Tensor term = sum(x * convert(detach(gradient), x.dtype()), axisRange(0, x.rank()));
    term = convert(reshape(term, self.sizes()), self.dtype());
    tangent = tangent ? tangent + term : term;
  }
  return redirect(result, tangent);
}

} // namespace

void addGivenGradients(OpTable &ops) {
  ops.add("tcc::with_gradients(Tensor self, Tensor[] primals, Tensor[] gradients) -> Tensor",
          withGradients);
  ops.add(
      "tcc::incoming_gradient(Tensor output, Tensor[] inputs) -> Tensor",
      [](Tensor output, const Tensors &inputs) { return prim::incomingGradient(output, inputs); });
  ops.add("tcc::with_backward(Tensor[] outputs, Tensor[] incoming, Tensor[] inputs, "
          "Tensor[] gradients) -> Tensor[]",
          [](const Tensors &outputs, const Tensors &incoming, const Tensors &inputs,
             const Tensors &gradients) -> Tensors {
            return prim::withBackward(outputs, incoming, inputs, gradients);
          });
}

} // namespace tcc::ops
