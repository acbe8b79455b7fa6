#ifndef TCC_PRIM_STAGE
#define TCC_PRIM_STAGE

include "mlir/Pass/PassBase.td"

// A pass over the whole program; see Stage.h.
class Stage<string flag> : PassBase<flag, "::tcc::Stage">;

#endif
