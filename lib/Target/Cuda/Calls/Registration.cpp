#include "Lowering.h"
#include "tcc/Target/Cuda/Calls.h"

void tcc::registerCudaCalls(mlir::DialectRegistry &registry) {
  registry.addExtension(+[](mlir::MLIRContext *context, prim::PrimDialect *) {
    calls::attachAttention(*context);
    calls::attachCollective(*context);
    calls::attachConvolution(*context);
    calls::attachCustom(*context);
    calls::attachMatmul(*context);
    calls::attachScaledMatmul(*context);
  });
}
