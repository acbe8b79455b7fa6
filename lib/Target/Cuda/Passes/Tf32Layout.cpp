#include "tcc/Target/Cuda/Tf32Layout.h"

#include "prim/Convolution.h"
#include "prim/Rewrite.h"
#include "prim/Stage.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

struct LayOutForTf32 : Stage<LayOutForTf32> {
  static constexpr llvm::StringLiteral flag = "tcc-lay-out-for-tf32";
  static constexpr llvm::StringLiteral summary = "Put the channels of f32 convolutions last";

  void run(ModuleOp program) {
    rewriteEachOp(program, [](prim::Builder &b, Operation *op) {
      auto convolution = dyn_cast<ConvolutionOp>(op);
      if (!convolution || convolution.getChannelsLast() ||
          convolution.getType().getDtype() != DType::F32)
        return Tensor();
      return withChannelsLast(b, convolution);
    });
  }
};

std::unique_ptr<Pass> createLayOutForTf32Pass() { return std::make_unique<LayOutForTf32>(); }

} // namespace tcc
