// Loops that have a gradient. Forward keeps what each trip started from, in tables with a row for
// each trip, and backward is a second loop that runs the body's derivative from the last row to the
// first. Tables that nothing reads cost nothing, since --tcc-decompose removes them.
//
// The callbacks may use any tensor whose sizes do not depend on data, and those get gradients too.
#pragma once

#include "tcc/Ops/Argument.h"

namespace tcc::ops {

struct Trip {
  Tensors state, outputs;
};
using TripBody = llvm::function_ref<Trip(const Tensors &state, const Tensors &elements)>;

/// Runs `body` on each element along the first axis of the `sequences`, which have one length.
/// Returns the last state, and each output stacked in the order of the elements.
Trip scan(const Tensors &state, const Tensors &sequences, bool backwards, TripBody body);

/// Replaces `state` with what `body` makes of it while `test` gives a true scalar. After more than
/// `mostTrips`, the results are still right, but taking a gradient fails an assertion.
Tensors boundedWhile(const Tensors &state, const Expr &mostTrips,
                     llvm::function_ref<Tensor(const Tensors &)> test,
                     llvm::function_ref<Tensors(const Tensors &)> body);

} // namespace tcc::ops
