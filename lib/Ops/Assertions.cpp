// Ops that ask or assert something about a tensor, and compute none.
#include "Families.h"
#include "tcc/Ops/DeviceValues.h"
#include "tcc/Ops/Ensure.h"
#include "tcc/Symbolic/Relations.h"

namespace tcc::ops {
namespace {

void assertMetadata(Tensor a, const std::optional<Shape> &size, Unused,
                    std::optional<DType> dtype) {
  Shape sizes = size.value_or(Shape(a.sizes()));
  require(ensureSizes(a, sizes) && dtype.value_or(a.dtype()) == a.dtype(),
          "the file asserts that the tensor is ", describe(dtype.value_or(a.dtype()), sizes));
}

void assertAsync(Tensor self) {
  require(self.numElements() == 1, "the tensor must have one element");
  assertOnDevice(convert(reshape(self, {}), DType::Bool));
}

Number isContiguous(OpContext &ctx, Tensor self, std::optional<llvm::StringRef> format) {
  Shape sizes(self.sizes()), strides = ctx.layoutOfSelf().strides;
  if (format && format->starts_with("channels_last")) {
    if (self.rank() != (format->ends_with("3d") ? 5 : 4))
      return false;
    for (Shape *list : {&sizes, &strides})
      std::rotate(list->begin() + 1, list->begin() + 2, list->end());
  }
  Expr isDense = 1;
  for (auto [size, stride, dense] : llvm::zip_equal(sizes, strides, contiguousStrides(sizes)))
    isDense = min(isDense, max(isEqual(size, 1), isEqual(stride, dense)));
  return Number::truth(max(isDense, isEqual(self.numElements(), 0)), "a tensor is contiguous");
}

} // namespace

void addAssertions(OpTable &ops) {
  ops.add("aten::_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, "
          "ScalarType? dtype=None, *, Device? device=None, Layout? layout=None) -> ()",
          assertMetadata);
  ops.add("aten::_assert_async(Tensor self) -> ()", assertAsync);
  ops.add("aten::_assert_async.msg(Tensor self, str assert_msg) -> ()", assertAsync);
  // Export records this call, but has already put its answer wherever it was used.
  ops.add("aten::promote_types(ScalarType type1, ScalarType type2) -> ()", [] {});
  ops.add("aten::sym_size.int(Tensor self, int dim) -> SymInt", [](Tensor self, int64_t dim) {
    require(self.rank() > 0, "the tensor has no dimensions");
    return Number(self.size(wrapAxis(dim, self.rank())));
  });
  ops.add("aten::sym_stride.int(Tensor self, int dim) -> SymInt",
          [](OpContext &ctx, Tensor self, int64_t dim) {
            require(self.rank() > 0, "the tensor has no dimensions");
            return Number(ctx.layoutOfSelf().strides[wrapAxis(dim, self.rank())]);
          });
  ops.add("aten::sym_storage_offset(Tensor self) -> SymInt",
          [](OpContext &ctx) { return Number(ctx.layoutOfSelf().offset); });
  ops.add("aten::sym_is_contiguous(Tensor self, MemoryFormat? memory_format=None) -> SymBool",
          isContiguous);
  ops.add("aten::sym_numel(Tensor self) -> SymInt",
          [](Tensor self) { return Number(self.numElements()); });
}

} // namespace tcc::ops
