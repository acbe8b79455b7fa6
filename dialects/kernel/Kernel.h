#pragma once

#include "prim/Prim.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/SymbolTable.h"

#include "kernel/KernelDialect.h.inc"
#include "kernel/KernelEnums.h.inc"

#include "kernel/KernelInterfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "kernel/KernelAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "kernel/KernelTypes.h.inc"
#define GET_OP_CLASSES
#include "kernel/KernelOps.h.inc"
