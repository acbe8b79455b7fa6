// What a mean over samples divides by.
#pragma once

#include "Samples.h"

namespace tcc::train {

/// max(total + offset, floor), where the total of a large batch is the sum of those of its parts.
/// Only ratios matter, so a constant factor may be missing.
struct Denominator {
  /// A count from the data, such as that of the labels that are not ignored. If it is null, the
  /// total is `size`.
  mlir::Value total;
  Expr size = 1;
  double offset = 0, floor = -std::numeric_limits<double>::infinity();
  /// The model divides by the mean of what `total` sums.
  bool isOfMean = false;
  /// The division.
  mlir::LocationAttr location;

  bool dependsOnData() const { return total != nullptr; }
  bool isConstant() const { return !total && size.isConstant(); }
};

/// Whether the two weigh micro-batches alike.
bool areProportional(const Denominator &a, const Denominator &b);

/// `divisor` as a sum over the samples, if it is one.
std::optional<Denominator> asCountOfSamples(mlir::Value divisor, const Origins &origins);

/// What `value` is a cast, a reshape or a repetition of.
mlir::Value underCasts(mlir::Value value);
/// Of a scalar constant or a size, however it is shaped.
std::optional<double> numberIn(mlir::Value value);
std::optional<Expr> sizeIn(mlir::Value value);

/// Whether `op` sums over the samples, as a dot product may. With one sample, that only takes a
/// reshape.
bool sumsSamples(mlir::Operation *op, const Origins &origins);

} // namespace tcc::train
