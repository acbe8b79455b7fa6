#include "prim/Rules.h"

using namespace mlir;

namespace tcc::prim {

Tensor updateSlice(Tensor base, Tensor update, ShapeRef offsets, Tensor start, int64_t axis) {
  return base.builder().make<UpdateSliceOp>(base.type(), base.value(), update.value(),
                                            start ? start.value() : Value(), axis, offsets,
                                            /*seldom=*/false);
}

TensorType UpdateSliceOp::typeRule() {
  TensorType base = getBase().getType(), update = getUpdate().getType();
  requireAxis(base, getAxis());
  require(update.getDtype() == base.getDtype() && update.getRank() == base.getRank() &&
              std::ssize(getOffsets()) == base.getRank(),
          "the update must have the element type and rank of ", base,
          ", and an offset for each axis");
  for (auto [offset, count, size] :
       llvm::zip_equal(getOffsets(), update.getSizes(), base.getSizes()))
    require(!provablyLess(offset, 0) && !provablyLess(size, offset + count), update, " at ",
            toString(getOffsets()), " is not within ", base);
  if (getStart())
    requireSame(getStart().getType(),
                base.with(hasStartForEachSlice() ? Shape{update.getSizes()[getAxis()]} : Shape())
                    .with(DType::I64),
                "the start");
  return base;
}

Expr UpdateSliceOp::getNumPlaces() {
  int64_t axis = getAxis();
  Expr end =
      getOffsets()[axis] + (hasStartForEachSlice() ? 1 : getUpdate().getType().getSizes()[axis]);
  return max(getType().getSizes()[axis] - end + 1, 0);
}

} // namespace tcc::prim
