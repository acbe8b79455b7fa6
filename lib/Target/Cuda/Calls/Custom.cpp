#include "prim/Custom.h"
#include "Lowering.h"

using namespace mlir;

namespace tcc::calls {
namespace {

struct CustomLowering final : LoweringOf<prim::CustomOp> {
  using LoweringOf::LoweringOf;

  const char *whyUnfused() override { return "a custom op is a call of its own"; }

  void lower(fusion::CallBuilder &b) override {
    // The first of a call's results to be lowered makes the call.
    Operation *&call = b.sites[prim::callOf(*this)];
    if (!call)
      call = kernel::CustomOp::create(b, getLoc(), getSignature().getResults(), b.inputsOf(*this),
                                      getCallee(), getNames(), getValues(), getSignature());
    Value result = call->getResult(getYields());
    result.setType(b.bufferType(getResult()));
    b.replace(getResult(), result);
  }
};

} // namespace

void attachCustom(MLIRContext &context) { attachLowering<CustomLowering>(context); }

} // namespace tcc::calls
