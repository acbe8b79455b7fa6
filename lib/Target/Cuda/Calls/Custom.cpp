#include "Lowering.h"

using namespace mlir;

namespace tcc::calls {
namespace {

struct CustomLowering final : LoweringOf<prim::CustomOp> {
  using LoweringOf::LoweringOf;

  const char *whyUnfused() override { return "a custom op is a call of its own"; }

  void lower(fusion::CallBuilder &b) override {
    b.replaceResults(
        *this, kernel::CustomOp::create(b, getLoc(), b.bufferTypesOf(*this), b.inputsOf(*this),
                                        getCallee(), getNames(), getValues(),
                                        b.getFunctionType(getOperandTypes(), getResultTypes())));
  }
};

} // namespace

void attachCustom(MLIRContext &context) { attachLowering<CustomLowering>(context); }

} // namespace tcc::calls
