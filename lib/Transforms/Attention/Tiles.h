#pragma once

#include "prim/Attention.h"

namespace tcc {

/// The `tiles` of prim.attention for its mask and bias; null where they cannot pay. A finite bias
/// empties a tile only if the products cannot outweigh it: no finite ones, or not this call's.
prim::Tensor buildTiles(prim::Builder &b, prim::AttentionOp op);

} // namespace tcc
