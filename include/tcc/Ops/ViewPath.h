// A view op is defined only forwards. The primitives that it builds are recorded as a path, which
// can be replayed on a changed base, or run backwards to write through the view.
#pragma once

#include "tcc/Ops/Argument.h"

namespace tcc::ops {

/// Whether `reshape` to `newSizes` gives a view of a tensor with these sizes and strides.
bool isViewable(ShapeRef sizes, ShapeRef strides, ShapeRef newSizes);

class ViewPath {
public:
  /// The view that is its whole base.
  ViewPath() = default;

  /// This path, continued by `next`.
  ViewPath then(const ViewPath &next) const;
  /// False if the path may reach one element twice, as `expand` and `unfold` do.
  bool isInjective() const;

  /// Where in the base an element of the view lies; nothing if the path gathers.
  std::optional<Index> sourceIndex(Index index) const;

  Tensor read(Tensor base) const;
  /// `base` with `values` in the elements that the view shows.
  Tensor write(Tensor base, Tensor values) const;

private:
  friend class ViewTracer;
  /// Each takes the one before as its first operand. They must outlive the path.
  llvm::SmallVector<mlir::Operation *, 2> steps;
};

/// Records how views are made from a base. They must be built on `placeholder()`, which hides the
/// base from the builder's folding, and which is replaced by it when the tracer is destroyed.
class ViewTracer {
public:
  explicit ViewTracer(Tensor base);
  ViewTracer(const ViewTracer &) = delete;
  ViewTracer &operator=(const ViewTracer &) = delete;
  ~ViewTracer();

  Tensor placeholder() const { return opaque; }
  /// Nothing if `view` was not made from the placeholder.
  std::optional<ViewPath> pathTo(Tensor view) const;
  /// `x`, in a form that outlives the tracer.
  Tensor resolve(Tensor x) const { return x.value() == opaque.value() ? base : x; }

private:
  Tensor base, opaque;
};

} // namespace tcc::ops
