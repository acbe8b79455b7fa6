#ifndef TCC_PRIM_PROGRAM_PASS
#define TCC_PRIM_PROGRAM_PASS

include "mlir/Pass/PassBase.td"

// A pass over the whole program; see ProgramPass.h.
class ProgramPass<string flag> : PassBase<flag, "::tcc::ProgramPass">;

#endif
