// PyTorch's mutable tensors, played out on pure values.
//
// Tensors that share memory form a tree. The root owns the memory, and each other node is a view of
// its parent. A write goes back along the views to the root and starts a new version. A read of a
// node from an older version replays its view on the parent.
//
// `detach` shares values but not gradient history. So a detached node keeps a value of its own, as
// a root does, and a write on either side of it changes the other side's numbers while leaving that
// side's gradient to flow as before. A write under `no_grad` does the same to every node.
#pragma once

#include "aten/Aten.h"
#include "tcc/Ops/ViewPath.h"

#include <deque>

namespace tcc::fakeprop {

using prim::Tensor;

struct TensorObject {
  aten::TensorType recorded;
  /// Null for a root.
  TensorObject *parent = nullptr;
  TensorObject *root = nullptr;
  /// From the parent. A detached node shows all of its parent.
  ops::ViewPath path;
  bool isDetached = false;
  /// See Memory::narrowGradient.
  bool hasNarrowGradient = false;
  /// The contents as of `version`. A root's version counts the writes.
  Tensor value;
  int64_t version = 0;
};

class Memory {
public:
  /// Values must be appended to `block`.
  explicit Memory(mlir::Block &block) : block(block) {}

  TensorObject &allocate(aten::TensorType recorded, Tensor value);
  /// `value` is what `path` gives for the parent's present contents.
  TensorObject &view(TensorObject &parent, aten::TensorType recorded, ops::ViewPath path,
                     Tensor value);
  TensorObject &detach(TensorObject &parent);

  /// `as_strided` may show more of the memory than its argument, `source`, which lies under the new
  /// view's parent. Until the next write, PyTorch drops the gradient of those other elements.
  void narrowGradient(TensorObject &view, const TensorObject &source);

  Tensor read(TensorObject &object);
  /// The operand of an in-place op, whose gradient is never narrowed.
  Tensor readToUpdate(TensorObject &object);
  void write(TensorObject &object, Tensor value, bool recordGradient);

  void requireGradient(Tensor argument) { differentiable.insert(argument.value()); }
  bool needsGradient(Tensor x);
  /// `x`, detached if a gradient could reach an argument through it.
  Tensor withoutGradient(Tensor x) { return needsGradient(x) ? prim::detach(x) : x; }
  /// Must come before `op` changes, or the ops after it leave the block.
  void rescanFrom(mlir::Operation *op);

private:
  /// Brings `differentiable` up to the end of the block.
  void scan();
  /// The numbers of `value`, whose gradient goes to `history`.
  Tensor withGradientOf(Tensor value, Tensor history);

  mlir::Block &block;
  std::deque<TensorObject> objects;
  llvm::DenseSet<mlir::Value> differentiable;
  /// The last op that `differentiable` accounts for.
  mlir::Operation *scanned = nullptr;
};

} // namespace tcc::fakeprop
