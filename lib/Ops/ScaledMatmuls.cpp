// Matmuls of float8 matrices, which come with their scales.
#include "Axes.h"
#include "Families.h"
#include "prim/Float8.h"

namespace tcc::ops {
namespace {

/// `elements` is [rows, K].
prim::ScaledFactor factorOf(Tensor elements, Tensor scale) {
  require(isFloat8(elements.dtype()), "the factors must be float8, not ", nameOf(elements.dtype()));
  require(scale.dtype() == DType::F32, "the scales must be f32, not ", nameOf(scale.dtype()));
  if (scale.numElements() == 1)
    return {elements, reshape(scale, {})};
  require(scale.numElements() == elements.size(0),
          "tcc takes one scale for a factor, or one for each row or column, but none for blocks");
  return {elements, reshape(scale, {elements.size(0), 1})};
}

Tensor scaledMm(Tensor a, Tensor b, Tensor scaleA, Tensor scaleB, Tensor bias, Tensor resultScale,
                std::optional<DType> outType, bool fast) {
  requireRank("the first factor", a, 2);
  requireRank("the second factor", b, 2);
  require(a.size(1) == b.size(0), "the inner sizes ", a.size(1), " and ", b.size(0), " differ");
  DType dtype = outType.value_or(a.dtype());
  // The CPU divides by it, CUDA multiplies, and some releases ignore it.
  require(!resultScale || !isFloat8(dtype),
          "scale_result means different things on PyTorch's devices; ask for a wider out_dtype, "
          "then scale and cast that");
  prim::ScaledFactor left = factorOf(a, scaleA);
  Tensor result = prim::scaledMatmul(left, factorOf(swapAxes(b, 0, 1), scaleB),
                                     !bias && byteWidth(dtype) == 2 ? dtype : DType::F32, fast);
  if (bias)
    result = result + reshape(convert(bias, DType::F32), b.size(1));
  return convert(result, dtype);
}

Tensor matmulByRecipe(Tensor a, Tensor b, const Tensors &scalesA, const Ints &recipeA, Unused,
                      const Tensors &scalesB, const Ints &recipeB, Unused, Tensor bias,
                      std::optional<DType> dtype, const Ints &contraction, bool fast) {
  constexpr int64_t rowwise = 1; // The recipes after it scale blocks.
  auto isPlain = [](const Ints &recipe) { return recipe.size() == 1 && recipe[0] <= rowwise; };
  require(isPlain(recipeA) && isPlain(recipeB) && scalesA.size() == 1 && scalesB.size() == 1,
          "tcc takes tensorwise and rowwise scales, but none for blocks");
  require(contraction.empty() || (contraction.size() == 2 && wrapAxis(contraction[0], 2) == 1 &&
                                  wrapAxis(contraction[1], 2) == 0),
          "contraction_dim must be that of a plain matmul");
  return scaledMm(a, b, scalesA[0], scalesB[0], bias, {}, dtype, fast);
}

} // namespace

void addScaledMatmuls(OpTable &ops) {
  ops.add("aten::_scaled_mm(Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b, "
          "Tensor? bias=None, Tensor? scale_result=None, ScalarType? out_dtype=None, "
          "bool use_fast_accum=False) -> Tensor",
          scaledMm);
  ops.add("aten::_scaled_mm_v2(Tensor self, Tensor mat2, Tensor[] scale_a, int[] recipe_a, "
          "int[] swizzle_a, Tensor[] scale_b, int[] recipe_b, int[] swizzle_b, Tensor? bias, "
          "ScalarType? out_dtype, int[] contraction_dim=[], bool use_fast_accum=False) -> Tensor",
          matmulByRecipe);
}

} // namespace tcc::ops
