// Where temporaries go in the workspace.
//
// Offsets must be right at every size, so sharing cannot be decided by comparing typical sizes.
// Each buffer is instead a constant number of some unit: 256 bytes if its size is static, or an
// expression such as 256*batch*length. Buffers with one unit are packed in whole units, and these
// arenas are laid end to end. Every offset is then a short polynomial.
#pragma once

#include "plan/Plan.h"

namespace tcc::plan {

/// A buffer's size, rounded up. The unit is a multiple of the workspace's alignment.
struct Footprint {
  Expr unit;
  int64_t count;

  Expr bytes() const { return unit * count; }
};

Footprint footprintOf(mlir::Value buffer);

enum class Side : uint8_t { Device, Host };

/// The first and last step, counted from 0, that use a temporary.
struct Lifetime {
  TemporaryOp buffer;
  int64_t first;
  int64_t last;
};

/// Of each temporary that is used, ordered by first step. Entry points never run at once, so their
/// steps are counted one after another.
std::vector<Lifetime> lifetimesIn(llvm::ArrayRef<mlir::func::FuncOp> entries,
                                  Side side = Side::Device);

/// Sets the offset of each temporary, and returns the bytes that they span.
Expr placeTemporaries(llvm::ArrayRef<mlir::func::FuncOp> entries, Side side = Side::Device);

} // namespace tcc::plan
