// One emitter for each kind of space. It decides which points a thread visits and when; Point emits
// the body there. `block` is the block's number within the space.
#pragma once

#include "Point.h"

namespace tcc::emit {

/// `threads` is how many of them have work, which an instance may make fewer than the space needs.
void emitLoop(Thread &thread, kernel::SpaceOp space, const Expr &block, const Expr &threads);
/// Rows and columns.
void emitReduction(Thread &thread, kernel::SpaceOp space, const Expr &block);
void emitScan(Thread &thread, kernel::SpaceOp space, const Expr &block);
void emitTranspose(Thread &thread, kernel::SpaceOp space, const Expr &block);
void emitTile(Thread &thread, kernel::SpaceOp space, const Expr &block);

// The builtins, apart from attention.
void emitDecodeAttention(Thread &thread, kernel::DecodeAttentionOp op);
/// It waits for earlier kernels itself.
void emitMatvec(Thread &thread, kernel::MatvecOp op);
void emitGroupedMatmul(Thread &thread, kernel::GroupedMatmulOp op);
void emitRadixPass(Thread &thread, kernel::RadixPassOp op);

} // namespace tcc::emit
