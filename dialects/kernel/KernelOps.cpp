// The generated half of the ops.
#include "kernel/Kernel.h"

#include "kernel/KernelInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "kernel/KernelOps.cpp.inc"
