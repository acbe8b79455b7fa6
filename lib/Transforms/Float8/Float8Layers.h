// Finds a program's linear layers, and chooses those to put in float8.
#pragma once

#include "prim/Prim.h"
#include "tcc/Transforms/Float8Options.h"

namespace tcc {

struct Float8Decision {
  std::string layer;
  bool isConverted = false;
  std::string reason;
};

struct LinearLayer {
  prim::MatmulOp matmul;
  Float8Decision decision;
};

/// In the program's order. Throws tcc::Error if a glob is malformed or matches no layer.
llvm::SmallVector<LinearLayer, 0> chooseFloat8Layers(mlir::func::FuncOp function,
                                                     const Float8Options &options);

} // namespace tcc
