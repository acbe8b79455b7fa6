// A variant is a copy of a kernel that is faster because it assumes something of the run-time
// sizes. A launch runs the first variant whose conditions hold, and else the kernel itself. All of
// them give the same bits.
#pragma once

#include "Discardable.h"
#include "kernel/Kernel.h"

namespace tcc::kernel {

/// On a loop or column space: the vector width that it would have, if that divided its last size.
inline constexpr Discardable<SpaceOp, mlir::IntegerAttr> maxVectorWidthAttribute{
    "kernel.max_vector_width"};
/// On a variant: it computes in 32 bits each index that fits in them at the size hints.
inline constexpr Discardable<FuncOp, mlir::UnitAttr> narrowAttribute{"kernel.narrow"};
// What tuning chose for a kernel. Its variants have the same.

/// The size of a block, for a loop or for rows.
inline constexpr Discardable<FuncOp, mlir::IntegerAttr> threadsAttribute{"kernel.threads"};
/// The place of its tiling in AttentionTiling::ranked.
inline constexpr Discardable<AttentionOp, mlir::IntegerAttr> tilingAttribute{"kernel.tiling"};
/// From sm_90 on it may start while the kernel before it runs, and waits for that one itself.
inline constexpr Discardable<FuncOp, mlir::UnitAttr> startsEarlyAttribute{"kernel.starts_early"};

/// The fields of Variant.
inline constexpr Discardable<FuncOp, mlir::FlatSymbolRefAttr> generalAttribute{"kernel.variant_of"};
inline constexpr Discardable<FuncOp, prim::ExprsAttr> conditionsAttribute{"kernel.conditions"};
inline constexpr Discardable<FuncOp, prim::ExprsAttr> argumentsAttribute{"kernel.arguments"};

/// Its expressions are in the program's size symbols.
struct Variant {
  mlir::FlatSymbolRefAttr general;
  /// Each holds when it is not negative.
  Shape conditions;
  /// The value of each of the variant's own size symbols.
  Shape arguments;

  /// None if `kernel` is not a variant.
  static std::optional<Variant> of(FuncOp kernel);
  void attachTo(FuncOp kernel) const;
};

/// `e`, which is in the size symbols of `kernel`, in those of the program.
Expr inProgramSizes(FuncOp kernel, const Expr &e);

} // namespace tcc::kernel
