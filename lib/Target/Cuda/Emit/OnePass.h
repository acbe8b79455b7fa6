// Reductions whose formulas take two passes, done in one. A thread keeps several totals. The
// threads first agree on one value, and each then gives its share of a plain sum.
#pragma once

#include "ThreadGroup.h"

namespace tcc::emit {

class OnePass {
public:
  /// Null for a combiner that needs only one total. A thread works on this many `results`, each of
  /// `length` terms in all.
  static std::unique_ptr<OnePass> of(Thread &thread, kernel::ReduceOp reduction, int64_t results,
                                     const Expr &length);
  virtual ~OnePass() = default;

  virtual Values start() = 0;
  /// The terms are one for each result, or all of the only one.
  virtual Values add(llvm::ArrayRef<mlir::Value> totals, Values terms) = 0;
  /// The thread's part of the value that the threads agree on.
  virtual Partial proposal(llvm::ArrayRef<mlir::Value> totals, int64_t result) = 0;
  virtual mlir::Value share(llvm::ArrayRef<mlir::Value> totals, int64_t result,
                            mlir::Value agreed) = 0;
  /// The result, from the sum of the shares.
  virtual mlir::Value finish(mlir::Value sum) { return sum; }
};

} // namespace tcc::emit
