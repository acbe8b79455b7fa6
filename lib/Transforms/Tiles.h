#pragma once

#include "prim/Attention.h"

namespace tcc {

/// The `tiles` of prim.attention for its mask and bias, as one reduction; null where they cannot
/// pay. With `softMasks`, a score is also dead if its bias is far below another in its row.
prim::Tensor buildTiles(prim::Builder &b, prim::AttentionOp op, bool softMasks);

} // namespace tcc
