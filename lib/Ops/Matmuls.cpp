// Matmuls of matrices and vectors. Their operands stay narrow, for the tensor cores.
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"

namespace tcc::ops {
namespace {

/// torch.matmul, plus an optional bias vector, with a result of `dtype`.
Tensor multiply(Tensor a, Tensor b, Tensor bias, DType dtype) {
  requireRankAtLeast("each operand", a, 1);
  requireRankAtLeast("each operand", b, 1);
  requireSameType(a, b);
  Expr inner = b.size(b.rank() == 1 ? 0 : -2);
  require(a.size(-1) == inner, "cannot multiply ", toString(a.sizes()), " by ", toString(b.sizes()),
          ": the inner sizes ", a.size(-1), " and ", inner, " differ");
  if (a.rank() == 1 && b.rank() == 1)
    return convert(reshape(sum(widen(a) * widen(b), {0}), {}), dtype);
  if (b.rank() == 1)
    return reshape(multiply(a, unsqueeze(b, 1), bias, dtype), a.sizes().drop_back());
  if (b.rank() == 2) {
    Tensor rows = mergeAxes(a, 0, a.rank() - 1);
    return reshape(matmul(rows, b, bias, dtype), withSize(a.sizes(), a.rank() - 1, b.size(1)));
  }
  Tensor result = matmul(withRank(a, 2), b, bias, dtype);
  return a.rank() == 1 ? squeeze(result, {result.rank() - 2}) : result;
}

Tensor matrixMultiply(Tensor a, Tensor b) { return multiply(a, b, {}, a.dtype()); }

/// beta * addend + alpha * a @ b. A beta of 0 ignores the addend, NaN included.
Tensor multiplyAndAdd(OpContext &ctx, Tensor addend, Tensor a, Tensor b, const Number &beta,
                      const Number &alpha) {
  requireSameType(addend, a);
  if (beta.equals(1) && alpha.equals(1) && b.rank() > 1 && addend.sizes() == b.sizes().take_back())
    return multiply(a, b, addend, a.dtype());
  if (beta.equals(0) && alpha.equals(1))
    return matrixMultiply(a, b);
  Tensor result = scaled(ctx, multiply(a, b, {}, computeType(a.dtype())), alpha);
  if (!beta.equals(0))
    result = result + broadcast(scaled(ctx, widen(addend), beta), result.sizes());
  return convert(result, a.dtype());
}

Tensor linear(OpContext &ctx, Tensor input, Tensor weight, Tensor bias) {
  require(weight.rank() == 1 || weight.rank() == 2, "the weight must have rank 1 or 2");
  Tensor columns = weight.rank() == 2 ? swapAxes(weight, 0, 1) : weight;
  return bias ? multiplyAndAdd(ctx, bias, input, columns, 1, 1) : matrixMultiply(input, columns);
}

template <int64_t Left, int64_t Right> void requireRanks(Tensor a, Tensor b) {
  requireRank("the first factor", a, Left);
  requireRank("the second factor", b, Right);
  if (Left == 3)
    require(a.size(0) == b.size(0), "the batch sizes ", a.size(0), " and ", b.size(0), " differ");
}

template <int64_t Left, int64_t Right> Tensor matmulOfRanks(Tensor a, Tensor b) {
  requireRanks<Left, Right>(a, b);
  return matrixMultiply(a, b);
}

template <int64_t Left, int64_t Right>
Tensor addMatmulOfRanks(OpContext &ctx, Tensor self, Tensor a, Tensor b, const Number &beta,
                        const Number &alpha) {
  requireRanks<Left, Right>(a, b);
  return multiplyAndAdd(ctx, self, a, b, beta, alpha);
}

template <int64_t Rank> Tensor wideMatmul(Tensor a, Tensor b, DType dtype) {
  requireRanks<Rank, Rank>(a, b);
  return multiply(a, b, {}, dtype);
}

/// The sum over the batch is one matmul with a longer inner axis.
Tensor addSumOfMatmuls(OpContext &ctx, Tensor self, Tensor a, Tensor b, const Number &beta,
                       const Number &alpha) {
  requireRanks<3, 3>(a, b);
  return multiplyAndAdd(ctx, self, mergeAxes(swapAxes(a, 0, 1), 1, 3), mergeAxes(b, 0, 2), beta,
                        alpha);
}

Tensor outer(OpContext &ctx, Tensor self, Tensor other) {
  requireRanks<1, 1>(self, other);
  return pointwise(ctx, Promotion::Common, times, unsqueeze(self, 1), other);
}

} // namespace

void addMatmuls(OpTable &ops) {
  addEach(ops, {"matmul", "linalg_matmul"}, "(Tensor self, Tensor other) -> Tensor",
          matrixMultiply);
  ops.add("aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", linear);
  ops.add("aten::dot(Tensor self, Tensor tensor) -> Tensor", matmulOfRanks<1, 1>);
  ops.add("aten::mv(Tensor self, Tensor vec) -> Tensor", matmulOfRanks<2, 1>);
  ops.add("aten::mm(Tensor self, Tensor mat2) -> Tensor", matmulOfRanks<2, 2>);
  ops.add("aten::bmm(Tensor self, Tensor mat2) -> Tensor", matmulOfRanks<3, 3>);
  ops.add("aten::addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1) "
          "-> Tensor",
          addMatmulOfRanks<2, 1>);
  ops.add("aten::addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) "
          "-> Tensor",
          addMatmulOfRanks<2, 2>);
  ops.add("aten::baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, "
          "Scalar alpha=1) -> Tensor",
          addMatmulOfRanks<3, 3>);
  ops.add("aten::addbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, "
          "Scalar alpha=1) -> Tensor",
          addSumOfMatmuls);
  ops.add("aten::mm.dtype(Tensor self, Tensor mat2, ScalarType out_dtype) -> Tensor",
          wideMatmul<2>);
  ops.add("aten::bmm.dtype(Tensor self, Tensor mat2, ScalarType out_dtype) -> Tensor",
          wideMatmul<3>);
  ops.add("aten::_int_mm(Tensor self, Tensor mat2) -> Tensor", [](Tensor a, Tensor b) {
    Tensor left = convert(a, DType::I32);
    return matmulOfRanks<2, 2>(left, convert(b, DType::I32));
  });
  ops.add("aten::vdot(Tensor self, Tensor other) -> Tensor", matmulOfRanks<1, 1>);
  addEach(ops, {"outer", "ger"}, "(Tensor self, Tensor vec2) -> Tensor", outer);
}

} // namespace tcc::ops
