#include "Reductions.h"
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"
#include "prim/CustomVjp.h"
#include "tcc/Ops/Ensure.h"

#include <cmath>

namespace tcc::ops {
namespace {

using prim::Reduction;
using MaybeType = std::optional<DType>;

/// The axes that a reduction covers, and whether its result keeps them.
struct Reduced {
  Reduced(Tensor x, llvm::ArrayRef<int64_t> dims, bool keep)
      : axes(reducedAxes(dims, x.rank())), keep(keep) {
    for (int64_t axis : axes)
      count = count * x.size(axis);
  }

  Tensor finish(Tensor result, DType dtype) const {
    return convert(keep ? result : squeeze(result, axes), dtype);
  }
  void requireElements(Tensor x) const {
    require(ensureDifferent(x.builder(), count, 0),
            "there is no largest or smallest of no elements");
  }

  Ints axes;
  bool keep;
  Expr count = 1;
};

/// Sums and products of bools and integers are i64.
Tensor toAccumulated(Tensor x, MaybeType dtype) {
  return convert(x, dtype.value_or(isFloat(x.dtype()) ? x.dtype() : DType::I64));
}

template <Reduction Kind>
Tensor accumulate(Tensor self, const Ints &dims, bool keep, MaybeType dtype) {
  Tensor x = toAccumulated(self, dtype);
  Reduced over(x, dims, keep);
  Tensor terms = x.dtype() == DType::Bool ? convert(x, DType::I64) : widen(x);
  return over.finish(reduce(Kind, terms, over.axes), x.dtype());
}

Tensor sumOfNumbers(Tensor x, const Ints &dims, bool keep, MaybeType dtype) {
  return accumulate<Reduction::Sum>(select(equal(x, x), x, 0), dims, keep, dtype);
}

Tensor countNonzero(Tensor x, const Ints &dims) {
  return accumulate<Reduction::Sum>(isNonzero(x), dims, false, {});
}

Tensor average(Tensor self, const Ints &dims, bool keep, MaybeType dtype) {
  Tensor x = convert(self, dtype.value_or(self.dtype()));
  Reduced over(x, dims, keep);
  return over.finish(mean(widenFloat(x), over.axes), x.dtype());
}

/// Makes the overload that reduces all dimensions.
template <auto Reduce> Tensor overAll(Tensor x, MaybeType dtype) {
  return Reduce(x, {}, false, dtype);
}

Tensor runningSum(Tensor self, int64_t dim, MaybeType dtype) {
  Tensor x = toAccumulated(self, dtype);
  Tensor sums = cumsum(withRank(widen(x), 1), wrapAxis(dim, x.rank()));
  return convert(reshape(sums, x.sizes()), x.dtype());
}

/// PyTorch gives a norm or a deviation of zero the slope zero.
Tensor rootWithFlatZero(Tensor x, double degree) {
  auto root = [&](Tensor y) { return degree == 2 ? sqrt(y) : pow(y, 1 / degree); };
  return applyWhere(notEqual(x, 0), root, x, 1, degree > 0 ? 0 : infinity);
}

/// The variance, or its root, and the mean.
std::pair<Tensor, Tensor> spreadAndMean(Tensor self, const Ints &dims, double correction, bool keep,
                                        bool root) {
  Tensor x = widenFloat(self);
  Reduced over(x, dims, keep);
  Tensor centre = mean(x, over.axes);
  // The offsets sum to zero, so no gradient flows through the mean.
  Tensor offset = x - centre;
  Tensor squares =
      withDerivative(x, [&] { return offset * offset; }, [&](Tensor) { return offset + offset; });
  Tensor freedom = maximum(x.builder().size(over.count, x.dtype()) - correction, 0);
  Tensor variance = sum(squares, over.axes) / freedom;
  return {over.finish(root ? rootWithFlatZero(variance, 2) : variance, self.dtype()),
          over.finish(centre, self.dtype())};
}

template <bool WithMean> void addSpread(OpTable &ops, const std::string &name, bool root) {
  auto spread = [=](Tensor x, const Ints &dims, std::optional<double> correction, bool keep) {
    auto both = spreadAndMean(x, dims, correction.value_or(1), keep, root);
    return WithMean ? Tensors{both.first, both.second} : Tensors{both.first};
  };
  std::string results = WithMean ? " -> (Tensor, Tensor)" : " -> Tensor";
  addEach(ops, {name + ".correction"},
          "(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False)" +
              results,
          spread);
  addEach(ops, {name + ".dim", name},
          "(Tensor self, int[1]? dim=None, bool unbiased=True, bool keepdim=False)" + results,
          [=](Tensor x, const Ints &dims, bool unbiased, bool keep) {
            return spread(x, dims, unbiased ? 1 : 0, keep);
          });
}

template <Reduction Kind> Tensor extreme(Tensor x, const Ints &dims, bool keep) {
  Reduced over(x, dims, keep);
  over.requireElements(x);
  return over.finish(reduce(Kind, x, over.axes), x.dtype());
}

std::pair<Tensor, Tensor> bothExtremes(Tensor x, const Ints &dims, bool keep) {
  return {extreme<Reduction::Min>(x, dims, keep), extreme<Reduction::Max>(x, dims, keep)};
}

/// Unlike `extreme`, it gives the whole gradient to the first of equal elements.
template <Reduction Kind>
std::pair<Tensor, Tensor> extremeWithPosition(Tensor x, int64_t dim, bool keep) {
  Reduced over(x, {dim}, keep);
  over.requireElements(x);
  if (x.rank() == 0)
    return {x, x.builder().constant(0, DType::I64)};
  int64_t axis = over.axes.front();
  Tensor position = argReduce(Kind, x, axis);
  Tensor value = isFloat(x.dtype()) ? pick(x, position, axis) : reduce(Kind, x, {axis});
  return {over.finish(value, x.dtype()), over.finish(position, DType::I64)};
}

template <Reduction Kind>
Tensor positionOfExtreme(Tensor x, std::optional<int64_t> dim, bool keep) {
  if (dim)
    return extremeWithPosition<Kind>(x, *dim, keep).second;
  Tensor position = extremeWithPosition<Kind>(flatten(x), 0, false).second;
  return keep ? withRank(position, x.rank()) : position;
}

/// Here alone, an empty list of dimensions reduces none. A u8 tensor gives u8.
template <Reduction Kind> Tensor quantify(Tensor x, const std::optional<Ints> &dims, bool keep) {
  DType result = x.dtype() == DType::U8 ? DType::U8 : DType::Bool;
  if (dims && dims->empty())
    return convert(isNonzero(x), result);
  Reduced over(x, dims.value_or(Ints()), keep);
  return over.finish(reduce(Kind, isNonzero(x), over.axes), result);
}

Tensor normOfOrder(Tensor x, double order, const Reduced &over) {
  if (order == 0)
    return sum(convert(isNonzero(x), x.dtype()), over.axes);
  if (order == 1)
    return sum(abs(x), over.axes);
  if (order == 2)
    return rootWithFlatZero(sum(x * x, over.axes), 2);
  if (std::isinf(order)) {
    over.requireElements(x);
    return reduce(order > 0 ? Reduction::Max : Reduction::Min, abs(x), over.axes);
  }
  auto power = [&](Tensor y) { return pow(abs(y), order); };
  Tensor terms = applyWhere(notEqual(x, 0), power, x, 1, order > 0 ? 0 : infinity);
  return rootWithFlatZero(sum(terms, over.axes), order);
}

Tensor vectorNorm(Tensor self, std::optional<double> order, const Ints &dims, bool keep,
                  MaybeType dtype) {
  Tensor x = convert(self, dtype.value_or(self.dtype()));
  Reduced over(x, dims, keep);
  return over.finish(normOfOrder(widenFloat(x), order.value_or(2), over), x.dtype());
}

Tensor vectorOrMatrixNorm(Tensor x, std::optional<double> order, const Ints &dims, bool keep,
                          MaybeType dtype) {
  Ints axes = dims.empty() ? axisRange(0, x.rank()) : dims;
  if (order && axes.size() != 1)
    return matrixNorm(x, *order, axes, keep, dtype);
  return vectorNorm(x, order, dims, keep, dtype);
}

Tensor cosineSimilarity(OpContext &ctx, Tensor x1, Tensor x2, int64_t dim, double epsilon) {
  DType common = commonType(ctx, Promotion::ToFloat, {x1, x2});
  Shape sizes = prim::broadcastShapes(x1.sizes(), x2.sizes());
  auto direction = [&](Tensor operand) {
    Tensor x = broadcast(toComputeType(ctx, operand, common), sizes);
    Tensor length = vectorNorm(x, 2, {dim}, true, {});
    // PyTorch raises the length to epsilon behind autograd's back.
    Tensor divisor = redirect(maximum(length, epsilon), length);
    auto backward = [&](const Tensors &y, const Tensors &g) {
      // In this form the part of the gradient along x cancels exactly where x has one element.
      Tensor unit = applyWhere(length > 0, [&](Tensor norm) { return x / norm; }, length, 1, 0);
      Tensor scaled = g[0] / divisor;
      return Tensors{scaled + sum(-scaled * y[0], reducedAxes({dim}, x.rank())) * unit};
    };
    return prim::customVjp(x, [&] { return Tensors{x / divisor}; }, backward).front();
  };
  return convert(accumulate<Reduction::Sum>(direction(x1) * direction(x2), {dim}, false, {}),
                 common);
}

Tensor logSumExp(OpContext &ctx, Tensor self, const Ints &dims, bool keep) {
  DType common = commonType(ctx, Promotion::ToFloat, {self});
  Tensor x = toComputeType(ctx, self, common);
  Reduced over(x, dims, keep);
  Tensor largest = detach(reduce(Reduction::Max, x, over.axes));
  Tensor shift = select(isInfinite(largest), 0, largest);
  return over.finish(log(sum(exp(x - shift), over.axes)) + shift, common);
}

} // namespace

Tensor normOver(Tensor x, double order, llvm::ArrayRef<int64_t> axes) {
  return normOfOrder(widenFloat(x), order, Reduced(x, axes, /*keep=*/true));
}

void addReductions(OpTable &ops) {
  using enum Reduction;
  llvm::StringRef all = "(Tensor self, *, ScalarType? dtype=None) -> Tensor";
  llvm::StringRef some =
      "(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor";
  addEach(ops, {"sum"}, all, overAll<accumulate<Sum>>);
  addEach(ops, {"sum.dim_IntList"}, some, accumulate<Sum>);
  addEach(ops, {"prod"}, all, overAll<accumulate<Prod>>);
  addEach(ops, {"prod.dim_int"}, some, accumulate<Prod>);
  addEach(ops, {"mean"}, all, overAll<average>);
  addEach(ops, {"mean.dim"}, some, average);
  addEach(ops, {"nansum"}, some, sumOfNumbers);
  addEach(ops, {"count_nonzero", "count_nonzero.dim_IntList"},
          "(Tensor self, int[1]? dim=None) -> Tensor", countNonzero);
  ops.add("aten::cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor", runningSum);

  addSpread<false>(ops, "var", /*root=*/false);
  addSpread<false>(ops, "std", /*root=*/true);
  addSpread<true>(ops, "var_mean", /*root=*/false);
  addSpread<true>(ops, "std_mean", /*root=*/true);

  llvm::StringRef plain = "(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor";
  addEach(ops, {"amax", "max"}, plain, extreme<Max>);
  addEach(ops, {"amin", "min"}, plain, extreme<Min>);
  addEach(ops, {"any", "any.dim", "any.dims"}, plain, quantify<Max>);
  addEach(ops, {"all", "all.dim", "all.dims"}, plain, quantify<Min>);
  addEach(ops, {"logsumexp", "special_logsumexp"}, plain, logSumExp);
  ops.add("aten::aminmax(Tensor self, *, int[1]? dim=None, bool keepdim=False) -> (Tensor, Tensor)",
          bothExtremes);
  ops.add("aten::max.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)",
          extremeWithPosition<Max>);
  ops.add("aten::min.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)",
          extremeWithPosition<Min>);
  ops.add("aten::argmax(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
          positionOfExtreme<Max>);
  ops.add("aten::argmin(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
          positionOfExtreme<Min>);

  auto normSignature = [](llvm::StringRef order) {
    return ("(Tensor self, Scalar? " + order +
            "=None, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor")
        .str();
  };
  addEach(ops, {"linalg_vector_norm"}, normSignature("ord"), vectorNorm);
  addEach(ops, {"linalg_norm"}, normSignature("ord"), vectorOrMatrixNorm);
  addEach(ops,
          {"norm.Scalar", "norm.ScalarOpt_dim", "norm.ScalarOpt_dtype", "norm.ScalarOpt_dim_dtype"},
          normSignature("p"), vectorNorm);
  ops.add("aten::cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor",
          cosineSimilarity);
}

} // namespace tcc::ops
