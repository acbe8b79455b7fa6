#include "Lowering.h"
#include "plan/Plan.h"
#include "tcc/Target/Calls.h"

namespace tcc {

template <typename Op> static void attachIfCall(mlir::MLIRContext &context) {
  if constexpr (requires { Op::attachModels(context); })
    Op::attachModels(context);
}

template <typename... Ops> static void attachCallsAmong(mlir::MLIRContext &context) {
  (attachIfCall<Ops>(context), ...);
}

void registerCalls(mlir::DialectRegistry &registry) {
  // The passes before fusion already ask the primitives' models.
  registry.addExtension(+[](mlir::MLIRContext *context, prim::PrimDialect *) {
    context->loadDialect<plan::PlanDialect>();
  });
  registry.addExtension(+[](mlir::MLIRContext *context, prim::PrimDialect *, plan::PlanDialect *) {
    calls::attachAttention(*context);
    calls::attachGroupedMatmul(*context);
    calls::attachMatvec(*context);
    calls::attachSort(*context);
    attachCallsAmong<
#define GET_OP_LIST
#include "plan/PlanOps.cpp.inc"
        >(*context);
  });
}

} // namespace tcc
