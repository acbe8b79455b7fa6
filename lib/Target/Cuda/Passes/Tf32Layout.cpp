#include "prim/Convolution.h"
#include "prim/Rewrite.h"
#include "tcc/Target/Cuda/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_LAYOUTFORTF32PASS
#include "tcc/Target/Cuda/Passes.h.inc"

struct LayOutForTf32 : impl::LayOutForTf32PassBase<LayOutForTf32> {
  void run(ModuleOp program) override {
    rewriteEachOp(program, [](prim::Builder &b, Operation *op) {
      auto convolution = dyn_cast<ConvolutionOp>(op);
      if (!convolution || convolution.getChannelsLast() ||
          convolution.getType().getDtype() != DType::F32)
        return Tensor();
      return withChannelsLast(b, convolution);
    });
  }
};

} // namespace tcc
