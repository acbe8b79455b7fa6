// Ways to keep a step's results in few bits. Each rounds up or down at random, and is right on
// average, so that a change below the last bit still counts. `chance` is uniform in [0, 1).
#pragma once

#include "prim/Tensor.h"

namespace tcc::train {

/// From f32.
prim::Tensor roundToBF16(prim::Tensor x, prim::Tensor chance);

/// A moment in 8 bits. Each block of 256 consecutive elements has an f32 scale, and each element a
/// u8 code c. tools/python/tcc/optim/block_codes.py has the same format.
///
///   scale >= 0   The block has no negative element.   scale * (c / 255)^4
///   scale < 0                                         -scale * t * |t|, with t = (c - 128) / 127
///
/// A mean of squares thus spans the square of a mean's range. A positive element of the first kind
/// never becomes 0, because an optimizer divides by it.
struct BlockCodes {
  prim::Tensor codes, scales;
};

Expr countBlocks(const Expr &elements);
/// These take or give f32.
prim::Tensor scalesFor(prim::Tensor x);
prim::Tensor encode(prim::Tensor x, prim::Tensor scales, prim::Tensor chance);
prim::Tensor decode(const BlockCodes &stored);

} // namespace tcc::train
