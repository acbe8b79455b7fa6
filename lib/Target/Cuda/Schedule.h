// How a GPU runs a fused group. Target.h describes these.
#pragma once

#include "tcc/Fusion/KernelPlan.h"

namespace tcc::cuda {

const char *whyTooLarge(const fusion::KernelPlan &plan);
bool canRunInLastBlock(const fusion::KernelPlan &first, const fusion::KernelPlan &second);
fusion::Schedule schedule(const fusion::KernelPlan &plan);

} // namespace tcc::cuda
