// How long a step should take, from the target's description. No figure here has been timed.
#pragma once

#include "kernel/Kernel.h"
#include "prim/Target.h"
#include "tcc/Support/Json.h"
#include "tcc/Target/DeviceCode.h"

namespace tcc {

/// Of all threads together. It leaves out a builtin kernel, and the trips of a loop over data.
Expr instructionsOf(kernel::FuncOp kernel);

/// The threads that a core's registers and shared memory hold, as a share of those that keep it
/// busy.
double occupancyOf(kernel::FuncOp kernel, const KernelResources &resources);

/// Of one of a report's steps.
double secondsOf(const Json &step, prim::TargetAttr target);

} // namespace tcc
