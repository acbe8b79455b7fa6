// The generated half of the ops. Their rules are in one file per family.
#include "prim/Rules.h"

#include "mlir/IR/DialectImplementation.h"

#define GET_OP_CLASSES
#include "prim/PrimOps.cpp.inc"
