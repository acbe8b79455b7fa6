#include "Lowering.h"

using namespace mlir;

namespace tcc::calls {
namespace {

struct ScaledMatmulLowering final : LoweringOf<prim::ScaledMatmulOp> {
  using LoweringOf::LoweringOf;

  const char *whyUnfused() override { return "a matrix product is a library call"; }

  void lower(fusion::CallBuilder &b) override {
    SmallVector<Value> inputs = b.inputsOf(*this);
    Shape sizes(getType().getSizes());
    sizes.push_back(getLhs().getType().getSizes().back());
    b.replace(getResult(), kernel::ScaledMatmulOp::create(
                               b, getLoc(), b.bufferType(getResult()), inputs[0], inputs[1],
                               ArrayRef(inputs).drop_front(2), ShapeRef(sizes), getFast()));
  }
};

} // namespace

void attachScaledMatmul(MLIRContext &context) { attachLowering<ScaledMatmulLowering>(context); }

} // namespace tcc::calls
