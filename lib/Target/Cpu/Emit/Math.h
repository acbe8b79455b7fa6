// The arithmetic that a processor has no instruction for.
#pragma once

#include "Worker.h"

namespace tcc::cpu {

/// x * y + z, rounded once if the processor can, and otherwise twice.
Lanes multiplyAdd(const Isa &isa, Lanes x, Lanes y, Lanes z);
/// The larger, or NaN. Of two zeros it takes the first.
Lanes larger(Lanes x, Lanes y);
/// exp in f32, of a score less the largest one. A subnormal result becomes 0, which is lost in a
/// sum that holds a 1.
Lanes softmaxWeight(const Isa &isa, Lanes difference);

/// Combines the lanes half with half, in an order that no instruction set changes.
Lanes foldLanes(Lanes x, llvm::function_ref<Lanes(Lanes, Lanes)> combine);
inline Lanes sumOfLanes(Lanes x) { return foldLanes(x, std::plus<>()); }

/// The type in which elements of this type are multiplied and added.
mlir::Type computeTypeOf(mlir::Type element);
/// Between elements of a float type and their compute type.
Lanes widen(const Isa &isa, Lanes bits, mlir::Type element);
Lanes narrow(const Isa &isa, Lanes x, mlir::Type element);

/// The result of an op of `math`, or of a prim.scalar_special. None if LLVM computes it well.
std::optional<Lanes> computeFunction(Worker &worker, mlir::Operation *op,
                                     llvm::ArrayRef<Lanes> operands);

} // namespace tcc::cpu
