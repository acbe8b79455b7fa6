// What the ops with regions share. A region is one block, and sees only its own arguments.
#pragma once

#include "prim/Tensor.h"

namespace tcc::prim {

/// Makes blocks that use values from outside fit to be the regions of one op. Each gains leading
/// arguments for `given` and then for the other values that any of them uses, which are returned.
/// A constant is copied in, so that the passes still see it.
llvm::SmallVector<mlir::Value> isolate(llvm::ArrayRef<mlir::Block *> blocks,
                                       mlir::ValueRange given = {});

/// Copies the ops of `region`, with these values for its arguments, and returns what it yields.
llvm::SmallVector<mlir::Value> cloneBody(mlir::OpBuilder &b, mlir::Region &region,
                                         mlir::ValueRange arguments);

/// For type rules. Throws unless `region` holds only primitives, takes `arguments`, and ends in a
/// `terminator` of `results`.
void requireRegion(mlir::Region &region, const char *name, mlir::TypeRange arguments,
                   mlir::TypeRange results,
                   llvm::StringRef terminator = YieldOp::getOperationName());

} // namespace tcc::prim
