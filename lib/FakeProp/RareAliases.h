// `reshape` and `contiguous` copy or not by the strides, and export decides as if no dynamic size
// were 1. At 1 PyTorch may return a view instead. That shows only if the model then writes to one
// of the two tensors and reads the other, and such a model is refused those sizes.
#pragma once

#include "Memory.h"

namespace tcc::fakeprop {

class RareAliases {
public:
  /// `keepsShape` tells `contiguous` and its like from `reshape`.
  void noteCopy(const TensorObject &source, const TensorObject &copy, bool keepsShape);
  /// `view(dtype)` always shares memory, which tcc does not follow. A write that shows is an error.
  void noteReinterpreted(const TensorObject &source, const TensorObject &copy) {
    link(source, copy, {Shape()});
  }
  void noteRead(const TensorObject &object, prim::Builder &builder);

private:
  struct Twin {
    const TensorObject *root;
    /// Of `root`, when the copy was made.
    int64_t version;
    /// The memory is shared if all the symbols in one of these sets are 1.
    llvm::SmallVector<Shape, 1> sharedAtOne;
  };

  void link(const TensorObject &source, const TensorObject &copy,
            const llvm::SmallVector<Shape, 1> &sharedAtOne);

  llvm::DenseMap<const TensorObject *, std::vector<Twin>> twins;
};

} // namespace tcc::fakeprop
