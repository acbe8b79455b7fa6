// A buffer that is offloaded lives on the host, and has a stay on the device whenever it is needed.
#pragma once

#include "Timeline.h"

namespace tcc::plan {

struct OffloadLimits {
  /// What the temporaries may take of the device.
  int64_t room;
  /// The part of that to keep free for buffers that are on their way.
  int64_t slack;
  /// A smaller buffer is not worth a copy.
  int64_t leastBytes;
};

/// Gives the entry's ports on the host their stays. Then sends temporaries to the host between
/// their uses, until the rest fit. Each copy starts as early, and is waited for as late, as it
/// should be to hide behind other steps, as far as there is room.
void addStays(mlir::func::FuncOp entry, Timeline timeline, const OffloadLimits &limits);

} // namespace tcc::plan
