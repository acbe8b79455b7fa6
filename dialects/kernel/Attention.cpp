#include "prim/Attention.h"
#include "kernel/Kernel.h"

using namespace mlir;

namespace tcc::kernel {

TensorOp AttentionOp::find(TensorRole role) {
  for (TensorOp tensor : getOps<TensorOp>())
    if (tensor.getRole() == role)
      return tensor;
  return nullptr;
}

static SmallVector<TensorRole> rolesNeededBy(AttentionPart part) {
  using enum TensorRole;
  switch (part) {
  case AttentionPart::Forward:
    return {Query, Key, Value, Output};
  case AttentionPart::Query: // Without the output, it sums each delta from the weights.
  case AttentionPart::KeyValue:
    return {Query, Key, Value, Statistics, OutputGradient, Delta};
  case AttentionPart::Bias:
    break;
  }
  return {Query, Key, Value, Bias, Statistics, OutputGradient, Delta, BiasGradient};
}

LogicalResult AttentionOp::verifyRegions() {
  if (getSizes().size() != 7 || !getSizes()[5].isConstant() || !getSizes()[6].isConstant())
    return emitOpError("needs seven sizes, the last two constant");
  for (Operation &op : *getBody()) {
    auto tensor = dyn_cast<TensorOp>(op);
    if (!tensor || find(tensor.getRole()) != tensor ||
        tensor.getStrides().size() != (tensor.getRole() == TensorRole::State ? 1 : 4))
      return emitOpError("holds each tensor once, with a stride for each dimension");
  }
  for (TensorRole role : rolesNeededBy(getPart()))
    if (!find(role))
      return emitOpError("needs the tensor ") << stringifyTensorRole(role);
  return success();
}

Expr AttentionOp::getFlops() {
  int64_t head = getHeadSize(), value = getValueSize();
  auto sizeIf = [&](TensorRole role, int64_t size) { return find(role) ? size : 0; };
  // The sizes that the matmuls run over: scores, their gradient, and then each result.
  int64_t depth = head + value;
  if (getPart() == AttentionPart::Query)
    depth = sizeIf(TensorRole::QueryGradient, 2 * head + value) +
            (find(TensorRole::Output) ? 0 : head + value);
  if (getPart() == AttentionPart::KeyValue)
    depth = head + sizeIf(TensorRole::KeyGradient, head + value) +
            sizeIf(TensorRole::ValueGradient, value);
  return 2 * getBatch() * getHeads() * depth *
         prim::visibleScores(getQueries(), getKeys(), getDiagonal());
}

} // namespace tcc::kernel
