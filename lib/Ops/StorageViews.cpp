// Ops that show the storage behind a tensor, by strides of their own.
#include "Families.h"
#include "Views.h"
#include "tcc/Ops/Ensure.h"

namespace tcc::ops {
namespace {

Tensor stridedView(Tensor storage, ShapeRef size, ShapeRef stride, const Expr &start) {
  require(size.size() == stride.size(), "expected one stride for each size");
  prim::Builder &b = storage.builder();
  Expr last = start;
  for (auto [count, step] : llvm::zip_equal(size, stride)) {
    require(ensureAtMost(b, 0, count) && ensureAtMost(b, 0, step), "a size or stride is negative");
    last = last + (count - 1) * step;
  }
  if (product(size) == 0)
    return storage.builder().constant(0, storage.dtype(), size);
  require(ensureAtMost(b, 0, start) && ensureLess(b, last, storage.size(0)),
          "it reaches outside the tensor whose memory it views");
  return prim::gather(storage, stridedPositions(storage.builder(), size, stride, start), 0);
}

Tensor asStrided(OpContext &ctx, Unused, const Shape &size, const Shape &stride,
                 const std::optional<Expr> &offset) {
  RecordedLayout layout = ctx.layoutOfSelf();
  return stridedView(ctx.storageOfSelf(), size, stride,
                     offset.value_or(layout.offset) - layout.storageStart);
}

/// Shows the memory from the first element on. Growing it would leave elements undefined.
Tensor resize(OpContext &ctx, Tensor self, const Shape &size,
              std::optional<llvm::StringRef> format) {
  require(!format || *format == "contiguous_format", "only the contiguous format is supported");
  if (!format && llvm::equal(size, self.sizes()))
    return self;
  return asStrided(ctx, {}, size, contiguousStrides(size), std::nullopt);
}

Tensor asStridedScatter(OpContext &ctx, Tensor self, Tensor src, const Shape &size,
                        const Shape &stride, const std::optional<Expr> &offset) {
  RecordedLayout layout = ctx.layoutOfSelf();
  Tensor storage = ctx.storageOfSelf();
  Expr start = offset.value_or(layout.offset) - layout.storageStart;
  Tensor written = replaceView(storage, src,
                               [&](Tensor base) { return stridedView(base, size, stride, start); });
  return stridedView(written, self.sizes(), layout.strides, layout.offset - layout.storageStart);
}

} // namespace

void addStorageViews(OpTable &ops) {
  ops.add("aten::as_strided(Tensor(a) self, SymInt[] size, SymInt[] stride, "
          "SymInt? storage_offset=None) -> Tensor(a)",
          asStrided);
  ops.add("aten::resize(Tensor(a) self, SymInt[] size, *, MemoryFormat? memory_format=None) -> "
          "Tensor(a)",
          resize);
  ops.add("aten::resize_as(Tensor(a) self, Tensor the_template, *, "
          "MemoryFormat? memory_format=None) -> Tensor(a)",
          [](OpContext &ctx, Tensor self, Tensor like, std::optional<llvm::StringRef> format) {
            return resize(ctx, self, Shape(like.sizes()), format);
          });
  ops.add("aten::as_strided_scatter(Tensor self, Tensor src, SymInt[] size, SymInt[] stride, "
          "SymInt? storage_offset=None) -> Tensor",
          asStridedScatter);
}

} // namespace tcc::ops
