#include "prim/Convolution.h"
#include "prim/Rewrite.h"
#include "tcc/Target/Cuda/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_LAYOUTCONVOLUTIONSPASS
#include "tcc/Target/Cuda/Passes.h.inc"

struct LayOutConvolutions : impl::LayOutConvolutionsPassBase<LayOutConvolutions> {
  using Base::Base;

  void run(ModuleOp program) override {
    rewriteEachOp(program, [&](prim::Builder &b, Operation *op) {
      auto convolution = dyn_cast<ConvolutionOp>(op);
      if (!convolution || convolution.getChannelsLast())
        return Tensor();
      DType dtype = convolution.getType().getDtype();
      bool usesTensorCores = byteWidth(dtype) == 2 || (tf32 && dtype == DType::F32);
      return usesTensorCores ? withChannelsLast(b, convolution) : Tensor();
    });
  }
};

} // namespace tcc
