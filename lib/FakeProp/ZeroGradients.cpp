#include "ZeroGradients.h"

#include "prim/Vjp.h"

#include <array>

using namespace mlir;
using namespace tcc::prim;

namespace tcc::fakeprop {

bool hasZeroGradients(StringRef target) {
  // Some have them only for some settings, such as beta=0, a power of 0 or a probability of 1.
  static constexpr std::array names = {
      "addbmm",         "addmm",          "addmv",     "addr",
      "angle",          "baddbmm",        "bernoulli", "cauchy",
      "copy",           "copysign",       "dropout",   "exponential",
      "fill",           "float_power",    "geometric", "log_normal",
      "native_dropout", "normal",         "poisson",   "pow",
      "random",         "select_scatter", "sgn",       "sign",
      "slice_scatter",  "uniform",        "zero"};
  return target.consume_front("aten::") &&
         llvm::is_contained(names, target.split('.').first.rtrim('_'));
}

Tensor withZeroGradients(Tensor result, ArrayRef<Tensor> arguments, Operation *lastBefore,
                         Memory &memory) {
  if (!isFloat(result.dtype()) || isFloat8(result.dtype()))
    return result;
  Block &block = *result.builder().getBlock();
  auto first = lastBefore ? std::next(lastBefore->getIterator()) : block.begin();
  DenseSet<Value> reached = findReached({first, block.end()}, result.value());

  Tensor receiver = result;
  for (Tensor argument : arguments) {
    if (reached.contains(argument.value()) || !memory.needsGradient(argument))
      continue;
    // Rounding passes no gradient on, and nothing computes a receiver's value.
    Tensor total = sum(reshape(widen(argument), argument.numElements()), {0});
    receiver = receiver + convert(floor(reshape(total, {})), result.dtype());
  }
  return receiver.value() == result.value() ? result : redirect(result, receiver);
}

} // namespace tcc::fakeprop
