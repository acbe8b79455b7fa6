// What the families of views share.
#pragma once

#include "tcc/Ops/OpContext.h"

namespace tcc::ops {

/// A negative position counts from the end. A dynamic one keeps the sign it has in the example.
Expr wrapPosition(prim::Builder &b, const Expr &position, const Expr &size);

/// Where each element of a strided view lies in its storage.
Tensor stridedPositions(prim::Builder &b, ShapeRef sizes, ShapeRef strides, const Expr &start);

/// `base` with `src` in the elements that `viewOf` shows.
Tensor replaceView(Tensor base, Tensor src, llvm::function_ref<Tensor(Tensor)> viewOf);

} // namespace tcc::ops
