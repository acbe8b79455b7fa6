// A grouped matmul is one launch, which reads the segments on the device.
#include "Lowering.h"
#include "tcc/Analysis/Layout.h"
#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::calls {
namespace {

struct GroupedMatmulLowering final : LoweringOf<prim::GroupedMatmulOp> {
  using LoweringOf::LoweringOf;

  OperandLayout operandLayout(unsigned operand) override {
    return operand < 2 ? OperandLayout::Matrices : OperandLayout::Dense;
  }
  const char *whyUnfused() override { return "a grouped matmul is a kernel of its own"; }

  void lower(fusion::CallBuilder &b) override {
    std::optional<MatrixLayout> lhs = findMatrixLayout(getLhs()), rhs = findMatrixLayout(getRhs());
    if (!lhs || !rhs)
      fail("run --tcc-assign-layouts before fusion");
    auto layout = [](const MatrixLayout &m) {
      return Shape{m.offset, m.leadingDimension, m.batchStride};
    };
    ShapeRef left = getLhs().getType().getSizes();
    Shape sizes = {getEnds().getType().getNumElements(), left[0], getType().getSizes().back(),
                   left[1]};
    Expr bytes = getType().getNumBytes();
    for (Value operand : getOperands())
      bytes = bytes + prim::typeOf(operand).getNumBytes();

    ValueRange results =
        launchBuiltin(b, getLoc(), b.inputsOf(*this), b.bufferTypesOf(*this), bytes, whyUnfused(),
                      [&](ImplicitLocOpBuilder &inside, ValueRange buffers) {
                        kernel::GroupedMatmulOp::create(
                            inside, buffers[0], buffers[1], buffers[2], buffers[3], ShapeRef(sizes),
                            ShapeRef(layout(*lhs)), ShapeRef(layout(*rhs)), lhs->transposed,
                            rhs->transposed, dividesRows());
                      });
    b.replace(getResult(), results.front());
  }
};

} // namespace

void attachGroupedMatmul(MLIRContext &context) { attachLowering<GroupedMatmulLowering>(context); }

} // namespace tcc::calls
