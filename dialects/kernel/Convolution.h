#pragma once

#include "prim/Convolution.h"

namespace tcc::kernel {

/// Checks that the lists of a kernel.convolution or a plan.convolution describe its buffers.
template <typename Op> llvm::LogicalResult verifyConvolution(Op op, mlir::Value result) {
  size_t spatial = op.getStrides().size();
  if (spatial < 1 || spatial > 3 || op.getPadding().size() != spatial ||
      op.getDilations().size() != spatial)
    return op.emitOpError("needs a stride, a padding and a dilation for each of 1 to 3 dimensions");
  auto buffers = prim::byRole<mlir::Value>(op.getYields(), op.getFirst(), op.getSecond(), result);
  std::array shapes = {op.getInputSizes(), op.getWeightSizes(), op.getOutputSizes()};
  for (auto [buffer, sizes] : llvm::zip_equal(buffers, shapes)) {
    prim::TensorType type = prim::typeOf(buffer);
    if (sizes.size() != spatial + 2 || type.getNumElements() != product(sizes))
      return op.emitOpError() << "has no buffer of the sizes " << toString(sizes);
    if (!isFloat(type.getDtype()) || type.getDtype() != prim::typeOf(result).getDtype())
      return op.emitOpError("needs buffers of one float type");
  }
  return mlir::success();
}

} // namespace tcc::kernel
