// torchao's operators for float8, which stay whole in an exported graph.
#include "Families.h"
#include "tcc/Ops/Ensure.h"

namespace tcc::ops {
namespace {

/// `x` with each axis split in two: its blocks, and the elements of a block.
Tensor inBlocks(Tensor x, ShapeRef blocks, ShapeRef within) {
  Shape sizes;
  for (auto [size, count, length] : llvm::zip_equal(x.sizes(), blocks, within)) {
    require(ensureEqual(x.builder(), count * length, size), "the blocks do not tile the tensor");
    sizes.append({count, length});
  }
  return reshape(x, sizes);
}

Shape quotients(ShapeRef sizes, ShapeRef divisors) {
  require(sizes.size() == divisors.size(), "the blocks and the tensor differ in rank");
  Shape result;
  for (auto [size, divisor] : llvm::zip_equal(sizes, divisors)) {
    require(divisor != 0, "a block is empty");
    result.push_back(size == divisor ? Expr(1) : floorDiv(size, divisor));
  }
  return result;
}

DType float8Type(DType dtype) {
  require(isFloat8(dtype), "expected a float8 type, not ", nameOf(dtype));
  return dtype;
}

Tensor chooseScale(Tensor x, const Shape &block, DType dtype, DType scaleType,
                   std::optional<double> least, std::optional<double> most) {
  require(scaleType == DType::F32, "the scales must be f32, not ", nameOf(scaleType));
  Shape blocks = quotients(x.sizes(), block);
  auto axes = llvm::map_to_vector(llvm::seq(x.rank()), [](int64_t axis) { return 2 * axis + 1; });
  Tensor largest = reduce(prim::Reduction::Max, abs(widen(inBlocks(x, blocks, block))), axes);
  largest = least ? maximum(largest, *least) : largest;
  largest = most ? minimum(largest, *most) : largest;
  // torchao works in the tensor's own type.
  Tensor scale = widen(convert(largest, x.dtype())) / largestFinite(float8Type(dtype));
  return reshape(convert(convert(scale, x.dtype()), DType::F32), blocks);
}

/// The scale of each element's block.
Tensor scaleOfEach(Tensor x, Tensor scale) {
  if (scale.numElements() == 1)
    return reshape(convert(scale, DType::F32), {});
  Shape ones(scale.rank(), 1);
  Tensor spread =
      broadcast(inBlocks(convert(scale, DType::F32), scale.sizes(), ones),
                inBlocks(x, scale.sizes(), quotients(x.sizes(), scale.sizes())).sizes());
  return reshape(spread, x.sizes());
}

Tensor quantize(Tensor x, Tensor scale, DType dtype) {
  double limit = largestFinite(float8Type(dtype));
  Tensor scaled = convert(x, DType::F32) / scaleOfEach(x, scale);
  return convert(minimum(maximum(scaled, -limit), limit), dtype);
}

Tensor dequantize(Tensor x, Tensor scale, DType dtype) {
  return convert(convert(x, DType::F32) * scaleOfEach(x, scale), dtype);
}

} // namespace

void addFloat8Scales(OpTable &ops) {
  ops.add("torchao::choose_scale_float8(Tensor tensor, SymInt[] block_size, "
          "ScalarType float8_dtype=f8e4m3, ScalarType scale_dtype=f32, float? hp_value_lb=None, "
          "float? hp_value_ub=None) -> Tensor",
          chooseScale);
  ops.add("torchao::quantize_affine_float8_non_decomposed(Tensor tensor, Tensor scale, "
          "ScalarType float8_dtype=f8e4m3) -> Tensor",
          quantize);
  ops.add("torchao::dequantize_affine_float8_non_decomposed(Tensor tensor, Tensor scale, "
          "ScalarType output_dtype=f32) -> Tensor",
          dequantize);
}

} // namespace tcc::ops
