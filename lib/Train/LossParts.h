// A loss as a sum of parts, by what each does when batches are joined.
//
// For `cross_entropy(scores, labels) + 0.1 * hidden.square().mean() + w.square().sum()`, the first
// term of a large batch is the mean of those of its micro-batches, weighted by their counted
// labels. The second is their plain mean, and the third counts once. No one weight for each
// micro-batch's gradient is right for all three.
//
// The split walks from the loss through sums, casts and factors, down to the sums over samples, and
// notes what divides each on the way. Whatever else it meets couples the samples. That stays with
// its micro-batch, and is weighted as the first mean is.
#pragma once

#include "Denominators.h"
#include "prim/Tensor.h"
#include "tcc/Train/Options.h"

namespace tcc::train {

struct LossPart {
  /// It has the loss's type. It divides by 1 where the loss would divide by a count of 0.
  prim::Tensor value;
  /// None for a sum over samples.
  std::optional<Denominator> denominator;
};

struct LossParts {
  /// There is at least one.
  llvm::SmallVector<LossPart, 1> ofSamples;
  /// What depends on no sample, or null.
  prim::Tensor regularizer;
  /// For each count that the loss divides by, a bool scalar that says whether it is 0.
  llvm::SmallVector<prim::Tensor> emptyCounts;
};

/// Builds the parts with `b`. Throws where the file does not tell a mean from a sum, unless
/// `choice` does.
LossParts splitLoss(prim::Builder &b, mlir::func::FuncOp function, mlir::Value loss,
                    const BatchWeight &choice);

/// The means among the parts, as the lines of a message, under their numbers for --weigh-by.
std::string listDenominators(llvm::ArrayRef<LossPart> parts);

} // namespace tcc::train
