// From entry points of fused steps to the host program.
#pragma once

#include "mlir/Pass/Pass.h"

namespace tcc {

/// Reorders each entry point, if that lowers the peak of its temporaries.
std::unique_ptr<mlir::Pass> createSchedulePass();

/// Starts each collective as early as it can, and joins small ones of a kind into buckets.
std::unique_ptr<mlir::Pass> createFillBucketsPass();

/// Gives every value a buffer, and every buffer a place.
std::unique_ptr<mlir::Pass> createPlanPass();

/// Proves, for all sizes, that no two live buffers overlap, that each is written before it is read,
/// and that nothing overwrites what backward reads.
std::unique_ptr<mlir::Pass> createVerifyPlanPass();

inline void registerPlanPasses() {
  mlir::registerPass(createSchedulePass);
  mlir::registerPass(createFillBucketsPass);
  mlir::registerPass(createPlanPass);
  mlir::registerPass(createVerifyPlanPass);
}

} // namespace tcc
