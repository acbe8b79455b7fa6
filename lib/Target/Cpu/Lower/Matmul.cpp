#include "Contraction.h"
#include "Lowerings.h"
#include "tcc/Analysis/CallLowering.h"
#include "tcc/Support/Error.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::cpu {
namespace {

Index followedBy(Index batch, const Expr &row, const Expr &column) {
  batch.append({row, column});
  return batch;
}

void lowerMatmul(MatmulOp op, fusion::CallBuilder &b) {
  require(!op.getGelu() && !op.getGeluSlope() && !op.getPadded() && !op.getSecond(),
          "a matmul has an epilogue of cuBLASLt; give --arch=cpu when the model is first compiled");
  StridedLayout lhs = layoutOf(op.getLhs()), rhs = layoutOf(op.getRhs());
  ShapeRef result = op.getType().getSizes(), batches = result.drop_back(2);
  Contraction c{.lhs = lhs.base, .rhs = rhs.base};
  c.bias = op.getBias() ? bufferOf(op.getBias()) : Value();
  c.sum = op.getSum() ? bufferOf(op.getSum()) : Value();
  c.sizes = {product(batches), result.end()[-2], result.back(), 1,
             op.getLhs().getType().getSizes().back()};
  Index batch = delinearize(c.batch, batches);
  c.lhsMap = {positionIn(lhs, followedBy(batch, c.row, c.term))};
  c.rhsMap = {positionIn(rhs, followedBy(batch, c.term, c.column))};
  c.resultMap = {(c.batch * c.sizes[1] + c.row) * c.sizes[2] + c.column};
  // Some batches may share a matrix, as heads share keys.
  c.repeatsRhs =
      c.rhsMap.front().dependsOn(kernel::batchVariable) &&
      op.getRhs().getType().getNumElements().hint() > typeOf(rhs.base).getNumElements().hint();
  c.write(op, b);
}

void lowerGroupedMatmul(GroupedMatmulOp op, fusion::CallBuilder &b) {
  StridedLayout lhs = layoutOf(op.getLhs()), rhs = layoutOf(op.getRhs());
  ShapeRef left = op.getLhs().getType().getSizes();
  const Expr &m = left[0], &k = left[1], &n = op.getType().getSizes().back();
  Expr start = Expr::symbol(kernel::startVariable), length = Expr::symbol(kernel::lengthVariable);
  Contraction c{.lhs = lhs.base, .rhs = rhs.base, .ends = bufferOf(op.getEnds())};
  c.segments = op.getEnds().getType().getNumElements();
  if (op.dividesRows()) {
    // The last batch has the rows after all segments, and no terms.
    c.sizes = {c.segments + 1, m, n, 1, k};
    c.divided = m;
    c.rows = length;
    c.depth = k * min(c.segments - c.batch, 1);
    c.lhsMap = {positionIn(lhs, {start + c.row, c.term})};
    c.rhsMap = {positionIn(rhs, {c.batch, c.term, c.column})};
    c.resultMap = {(start + c.row) * n + c.column};
  } else {
    c.sizes = {c.segments, m, n, 1, k};
    c.divided = k;
    c.depth = length;
    c.lhsMap = {positionIn(lhs, {c.row, start + c.term})};
    c.rhsMap = {positionIn(rhs, {start + c.term, c.column})};
    c.resultMap = {(c.batch * m + c.row) * n + c.column};
  }
  c.write(op, b);
}

class MatmulLowering : public OwnLowering {
public:
  OperandLayout operandLayout(Operation *, unsigned operand) const override {
    return operand < 2 ? OperandLayout::Strided : OperandLayout::Dense;
  }

  const char *whyUnfused() const override { return "a matmul works in tiles of its own"; }

  void lower(Operation *call, fusion::CallBuilder &b) const override {
    if (auto matmul = dyn_cast<MatmulOp>(call))
      return lowerMatmul(matmul, b);
    lowerGroupedMatmul(cast<GroupedMatmulOp>(call), b);
  }
};

} // namespace

const OwnLowering &matmulLowering() {
  static const MatmulLowering lowering;
  return lowering;
}

} // namespace tcc::cpu
