#include "Memory.h"

#include "prim/Vjp.h"

namespace tcc::fakeprop {

TensorObject &Memory::allocate(aten::TensorType recorded, Tensor value) {
  TensorObject &object = objects.emplace_back(TensorObject{.recorded = recorded, .value = value});
  object.root = &object;
  return object;
}

TensorObject &Memory::view(TensorObject &parent, aten::TensorType recorded, ops::ViewPath path,
                           Tensor value) {
  return objects.emplace_back(TensorObject{.recorded = recorded,
                                           .parent = &parent,
                                           .root = parent.root,
                                           .path = std::move(path),
                                           .value = value,
                                           .version = parent.root->version});
}

TensorObject &Memory::detach(TensorObject &parent) {
  TensorObject &object = view(parent, parent.recorded, {}, withoutGradient(read(parent)));
  object.isDetached = true;
  return object;
}

Tensor Memory::read(TensorObject &object) {
  llvm::SmallVector<TensorObject *> stale;
  for (TensorObject *node = &object; node->version != object.root->version; node = node->parent)
    stale.push_back(node);
  for (TensorObject *node : llvm::reverse(stale)) {
    Tensor shown = node->path.read(node->parent->value);
    node->value = node->isDetached ? withGradientOf(shown, node->value) : shown;
    node->version = object.root->version;
  }
  return object.value;
}

void Memory::write(TensorObject &object, Tensor value, bool recordGradient) {
  read(object);
  // The path is taken whole: in `x.expand(3, 4)[1].add_(1)`, neither half can be undone alone.
  ops::ViewPath path;
  llvm::SmallVector<TensorObject *> written;
  for (TensorObject *node = &object; node; node = node->parent) {
    if (node == &object || node->isDetached || !node->parent) {
      Tensor changed = path.write(node->value, value);
      node->value = recordGradient ? changed : withGradientOf(changed, node->value);
      recordGradient &= !node->isDetached;
      written.push_back(node);
    }
    path = node->path.then(path);
  }
  ++object.root->version;
  // Where views overlap, only the root knows what the write did.
  if (path.isInjective())
    for (TensorObject *node : written)
      node->version = object.root->version;
}

void Memory::narrowGradient(TensorObject &view, const TensorObject &source) {
  Tensor whole = view.parent->value;
  if (&source == view.parent || !needsGradient(whole))
    return;
  ops::ViewPath path;
  for (const TensorObject *node = &source; node != view.parent; node = node->parent)
    path = node->path.then(path);
  prim::Builder &b = whole.builder();
  Tensor isShown = path.write(b.constant(0, DType::Bool, whole.sizes()),
                              b.constant(1, DType::Bool, source.recorded.getSizes()));
  view.value = view.path.read(prim::select(isShown, whole, prim::detach(whole)));
  view.hasNarrowGradient = true;
}

Tensor Memory::readToUpdate(TensorObject &object) {
  for (TensorObject *node = &object; node; node = node->parent)
    if (node->hasNarrowGradient)
      ++object.root->version;
  return read(object);
}

void Memory::scan() {
  auto first = scanned ? std::next(scanned->getIterator()) : block.begin();
  for (mlir::Operation &op : llvm::make_range(first, block.end())) {
    if (!mlir::isa<prim::PrimDialect>(op.getDialect())) // Placeholders are erased later.
      continue;
    prim::propagateActivity(op, differentiable);
    scanned = &op;
  }
}

void Memory::rescanFrom(mlir::Operation *op) {
  scan();
  scanned = op->getPrevNode();
}

bool Memory::needsGradient(Tensor x) {
  scan();
  return differentiable.contains(x.value());
}

Tensor Memory::withGradientOf(Tensor value, Tensor history) {
  return needsGradient(history) ? prim::redirect(value, history) : withoutGradient(value);
}

} // namespace tcc::fakeprop
