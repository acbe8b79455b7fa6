// Ops that make a Python number or a size of a tensor's contents. Both stay on the device.
#include "Families.h"
#include "tcc/Ops/DeviceValues.h"

namespace tcc::ops {
namespace {

/// `recorded` is what the file calls an integer result; the importer adds it.
Number item(Tensor self, const std::optional<Expr> &recorded) {
  require(self.numElements() == 1, "the tensor must have one element");
  Tensor scalar = reshape(self, {});
  if (isFloat(self.dtype()))
    return Number::computed(convert(detach(scalar), DType::F64));
  if (self.dtype() == DType::Bool)
    return Number::computed(scalar);
  if (!recorded)
    fail("the file has no symbol for the result");
  equate(*recorded, convert(scalar, DType::I64), std::nullopt);
  return *recorded;
}

/// For each axis, the coordinates of the elements that are not zero.
Tensors coordinatesOfNonzero(OpContext &ctx, Tensor self) {
  Tensor rest = positionsOfNonzero(self, ctx.recordedSize(0));
  Tensors coordinates(std::max<int64_t>(self.rank(), 1));
  for (int64_t axis = self.rank() - 1; axis > 0; --axis) {
    Tensor size = ctx.builder().size(max(self.size(axis), 1), DType::I64);
    coordinates[axis] = rem(rest, size);
    rest = rest / size;
  }
  coordinates.front() = rest;
  return coordinates;
}

Tensor nonzero(OpContext &ctx, Tensor self) {
  Tensors columns = coordinatesOfNonzero(ctx, self);
  for (Tensor &column : columns)
    column = unsqueeze(column, 1);
  return slice(concat(columns, 1), 1, 0, self.rank());
}

Tensor maskedSelect(OpContext &ctx, Tensor self, Tensor mask) {
  require(mask.dtype() == DType::Bool, "the mask must be bool");
  Shape sizes = prim::broadcastShapes(self.sizes(), mask.sizes());
  return gather(reshape(broadcast(self, sizes), product(sizes)),
                positionsOfNonzero(broadcast(mask, sizes), ctx.recordedSize(0)), 0);
}

} // namespace

void addDataDependent(OpTable &ops) {
  ops.add("aten::item(Tensor self, *, SymInt? recorded=None) -> Scalar", item);
  ops.add("aten::_local_scalar_dense(Tensor self, *, SymInt? recorded=None) -> Scalar", item);
  ops.add("aten::nonzero(Tensor self) -> Tensor", nonzero);
  ops.add("aten::argwhere(Tensor self) -> Tensor", nonzero);
  ops.add("aten::nonzero_numpy(Tensor self) -> Tensor[]", coordinatesOfNonzero);
  ops.add("aten::where(Tensor condition) -> Tensor[]", coordinatesOfNonzero);
  ops.add("aten::masked_select(Tensor self, Tensor mask) -> Tensor", maskedSelect);
}

} // namespace tcc::ops
