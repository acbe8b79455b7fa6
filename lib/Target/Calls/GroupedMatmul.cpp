// A grouped matmul is one launch, which reads the segments on the device.
#include "Cudnn.h"
#include "prim/Rewrite.h"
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
    for (Value operand : getOperands().take_front(3))
      bytes = bytes + prim::typeOf(operand).getNumBytes();
    auto write = [&](ImplicitLocOpBuilder &inside, ValueRange buffers) {
      kernel::GroupedMatmulOp::create(inside, buffers[0], buffers[1], buffers[2], buffers[3],
                                      ShapeRef(sizes), ShapeRef(layout(*lhs)),
                                      ShapeRef(layout(*rhs)), lhs->transposed, rhs->transposed,
                                      dividesRows());
    };
    SmallVector<Value> inputs = b.inputsOf(*this);
    inputs.truncate(3);
    auto isStatic = [&](const MatrixLayout &m) {
      return llvm::all_of(layout(m), std::mem_fn(&Expr::isConstant));
    };
    if (!getStarts() || !isStatic(*lhs) || !isStatic(*rhs))
      return b.replace(getResult(), launchBuiltin(b, getLoc(), inputs, b.bufferTypesOf(*this),
                                                  bytes, whyUnfused(), write)
                                        .front());

    const Expr &groups = sizes[0], &m = sizes[1], &n = sizes[2], &k = sizes[3];
    CudnnCall call;
    for (const auto &[matrix, own] : {std::pair(*lhs, Shape{1, m, k}), {*rhs, {groups, k, n}}}) {
      Shape strides = {matrix.batchStride, matrix.leadingDimension, 1};
      if (matrix.transposed)
        std::swap(strides[1], strides[2]);
      call.addTensor(matrix.base, matrix.offset, own, strides);
    }
    call.addTensor(baseOfViews(getStarts()), 0, {groups, 1, 1}, {1, 1, 1});
    call.addTensor(getResult(), 0, {1, m, n}, {m * n, n, 1});
    call.addFallback(addBuiltin(b, inputs, b.bufferTypesOf(*this), bytes, write),
                     {lhs->base, rhs->base, baseOfViews(getEnds())}, getResult());
    call.build(b, getLoc(), "grouped_matmul", flops());
  }
};

} // namespace

void attachGroupedMatmul(MLIRContext &context) { attachLowering<GroupedMatmulLowering>(context); }

} // namespace tcc::calls
