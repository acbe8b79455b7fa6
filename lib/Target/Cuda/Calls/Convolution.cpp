#include "prim/Convolution.h"
#include "Lowering.h"

using namespace mlir;

namespace tcc::calls {
namespace {

struct ConvolutionLowering final : LoweringOf<prim::ConvolutionOp> {
  using LoweringOf::LoweringOf;

  const char *whyUnfused() override { return "a convolution is a library call"; }

  void lower(fusion::CallBuilder &b) override {
    auto [input, weight, output] = prim::sizesByRole(*this);
    SmallVector<Value> inputs = b.inputsOf(*this);
    b.replace(getResult(), kernel::ConvolutionOp::create(
                               b, getLoc(), b.bufferType(getResult()), inputs[0], inputs[1],
                               getYields(), ShapeRef(input), ShapeRef(weight), ShapeRef(output),
                               getStrides(), getPadding(), getDilations(), getChannelsLast()));
  }
};

} // namespace

void attachConvolution(MLIRContext &context) { attachLowering<ConvolutionLowering>(context); }

} // namespace tcc::calls
