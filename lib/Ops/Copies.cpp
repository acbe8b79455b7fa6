// Ops that copy, convert or overwrite a tensor.
#include "Axes.h"
#include "Families.h"

namespace tcc::ops {
namespace {

Tensor clone(Tensor self) { return self; }

Tensor to(OpContext &ctx, Tensor self, std::optional<DType> dtype, bool copy) {
  Tensor result = prim::convert(self, dtype.value_or(self.dtype()));
  if (copy || result.dtype() != self.dtype())
    ctx.returnsCopy();
  else
    ctx.returnsSelf();
  return result;
}

Tensor copy(OpContext &ctx, Tensor self, const TensorOrNumber &src) {
  return prim::broadcast(withoutExtraRank(ctx.cast(src, self.dtype()), self.rank()), self.sizes());
}

Tensor fillDiagonal(OpContext &ctx, Tensor self, const Number &value, bool wrap) {
  require(self.rank() >= 2, "the tensor needs at least two dimensions");
  Tensor first = ctx.builder().iota(self.sizes(), 0);
  if (wrap && self.rank() == 2)
    first = prim::rem(first, ctx.cast(self.size(1) + 1, DType::I64));
  Tensor onDiagonal = ctx.cast(true, DType::Bool);
  for (int64_t axis = 1; axis < self.rank(); ++axis)
    onDiagonal = onDiagonal & prim::equal(first, ctx.builder().iota(self.sizes(), axis));
  return prim::select(onDiagonal, ctx.cast(value, self.dtype()), self);
}

void addConversions(OpTable &ops) {
  constexpr const char *options =
      "bool non_blocking=False, bool copy=False, MemoryFormat? memory_format=None) -> Tensor(a)";
  ops.add(concatenate("aten::to.dtype(Tensor(a) self, ScalarType dtype, ", options),
          [](OpContext &ctx, Tensor self, DType dtype, Unused, bool copy) {
            return to(ctx, self, dtype, copy);
          });
  ops.add(concatenate("aten::to.device(Tensor(a) self, Device device, ScalarType dtype, ", options),
          [](OpContext &ctx, Tensor self, Unused, DType dtype, Unused, bool copy) {
            return to(ctx, self, dtype, copy);
          });
  ops.add(concatenate("aten::to.other(Tensor(a) self, Tensor other, ", options),
          [](OpContext &ctx, Tensor self, Tensor other, Unused, bool copy) {
            return to(ctx, self, other.dtype(), copy);
          });
  ops.add(concatenate("aten::to.dtype_layout(Tensor(a) self, *, ScalarType? dtype=None, "
                      "Layout? layout=None, Device? device=None, bool? pin_memory=None, ",
                      options),
          [](OpContext &ctx, Tensor self, std::optional<DType> dtype, Unused, Unused, Unused,
             Unused, bool copy) { return to(ctx, self, dtype, copy); });
  ops.add("aten::type_as(Tensor self, Tensor other) -> Tensor",
          [](OpContext &ctx, Tensor self, Tensor other) {
            return to(ctx, self, other.dtype(), false);
          });
  ops.add("aten::_to_copy(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, "
          "Device? device=None, bool? pin_memory=None, bool non_blocking=False, "
          "MemoryFormat? memory_format=None) -> Tensor",
          [](OpContext &ctx, Tensor self, std::optional<DType> dtype) {
            return to(ctx, self, dtype, true);
          });
  ops.add("aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)",
          [](OpContext &ctx, Tensor self) { return to(ctx, self, std::nullopt, false); });
}

} // namespace

void addCopies(OpTable &ops) {
  addConversions(ops);
  ops.add("aten::clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor", clone);
  ops.add("aten::_conj_physical(Tensor self) -> Tensor", clone);
  ops.add("aten::detach_copy(Tensor self) -> Tensor", prim::detach);
  ops.add("aten::lift_fresh_copy(Tensor self) -> Tensor", clone);
  ops.add("aten::copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor", copy);
  ops.add("aten::fill.Scalar(Tensor self, Scalar value) -> Tensor", copy);
  ops.add("aten::fill.Tensor(Tensor self, Tensor value) -> Tensor", copy);
  ops.add("aten::zero(Tensor self) -> Tensor", [](Tensor self) { return prim::fullLike(self, 0); });
  ops.add("aten::fill_diagonal_(Tensor(a!) self, Scalar fill_value, bool wrap=False) -> Tensor(a!)",
          fillDiagonal);
}

} // namespace tcc::ops
