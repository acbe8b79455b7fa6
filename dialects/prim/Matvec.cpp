#include "prim/Rules.h"
#include "tcc/Support/Quantization.h"

using namespace mlir;

namespace tcc::prim {

static bool isSingleOrHalf(DType dtype) {
  return llvm::is_contained({DType::F16, DType::BF16, DType::F32}, dtype);
}

/// Of the matrix with this many columns that `bytes` stands for.
static QuantizedMatrix matrixIn(TensorType bytes, int64_t bits, const Expr &columns) {
  require(bits == 4 || bits == 8, "a quantized weight has 4 or 8 bits");
  require(columns.isConstant() && columns != 0 && mod(columns, QuantizedMatrix::groupSize) == 0,
          "its rows must be whole groups of ", QuantizedMatrix::groupSize);
  QuantizedMatrix matrix{.bits = bits, .rows = 1, .columns = columns.hint()};
  matrix.rows = bytes.getNumElements().hint() / matrix.bytes();
  requireSame(bytes, bytes.with(Shape{matrix.bytes()}).with(DType::U8), "the quantized weight");
  return matrix;
}

TensorTypes MatvecOp::typeRule() {
  TensorType lhs = getLhs().getType();
  require(lhs.getRank() == 2 && lhs.getNumElements().isConstant() && lhs.getNumElements() != 0 &&
              mod(lhs.getSizes()[1], QuantizedMatrix::groupSize) == 0 &&
              isSingleOrHalf(lhs.getDtype()),
          "cannot multiply ", lhs, " as a few rows");
  require(!getWeights().empty() && getWeights().size() == getNumResults() &&
              getBiases().size() == getBiased().size(),
          "expected a result for each weight, and a number for each bias");
  const Expr &depth = lhs.getSizes()[1];
  DType stored = typeOf(getWeights().front()).getDtype();
  TensorTypes types;
  for (auto [weight, result] : llvm::zip_equal(getWeights(), getProducts())) {
    TensorType type = typeOf(weight);
    int64_t outputs = getBits() != 0 ? matrixIn(type, getBits(), depth).rows
                                     : type.getNumElements().hint() / depth.hint();
    if (getBits() == 0)
      requireSame(type, lhs.with({outputs, depth}).with(stored), "each weight");
    require(outputs > 0 && (getBits() != 0 || stored == DType::I8 || isSingleOrHalf(stored)) &&
                isSingleOrHalf(typeOf(result).getDtype()),
            "cannot multiply by ", type, " into ", typeOf(result));
    types.push_back(typeOf(result).with({lhs.getSizes()[0], outputs}));
  }
  for (auto [number, bias] : llvm::zip_equal(getBiased(), getBiases())) {
    require(number >= 0 && number < std::ssize(types), "there is no weight ", number);
    requireSame(typeOf(bias), types[number].with(types[number].getSizes().back()), "the bias");
  }
  return types;
}

Expr MatvecOp::flops() {
  Expr results = 0;
  for (Value product : getProducts())
    results = results + typeOf(product).getNumElements();
  return 2 * results * getLhs().getType().getSizes()[1];
}

TensorType DequantizeOp::typeRule() {
  require(getType().getRank() == 2 && isSingleOrHalf(getType().getDtype()),
          "expected a matrix of f16, bf16 or f32");
  QuantizedMatrix matrix = matrixIn(getInput().getType(), getBits(), getType().getSizes()[1]);
  return getType().with({matrix.rows, matrix.columns});
}

Tensor DequantizeOp::decompose(Builder &b) {
  Tensor bytes = b.use(getInput());
  QuantizedMatrix matrix = matrixIn(bytes.type(), getBits(), getType().getSizes()[1]);
  int64_t groups = matrix.rows * matrix.groupsPerRow();
  auto part = [&](int64_t start, int64_t each) {
    return convert(reshape(slice(bytes, 0, start, groups * each), {groups, 1, each}), DType::I32);
  };
  Tensor scales = part(matrix.scalesOffset(), QuantizedMatrix::scaleBytes);
  scales = bitcast((slice(scales, 2, 1, 1) * 256 + slice(scales, 2, 0, 1)) * 65536, DType::F32);
  // Each integer moves to the top of a word, where it has its sign.
  int64_t below = int64_t(1) << (32 - getBits());
  Tensor shift = b.constant(below, DType::I32);
  if (getBits() == 4)
    shift = select(equal(b.iota({2, 1}, 0), 0), shift, below / 16);
  Tensor words = (part(0, matrix.groupBytes()) * shift) & -below;
  Tensor elements = convert(words, DType::F32) * (1 / static_cast<double>(below)) * scales;
  return reshape(convert(elements, getType().getDtype()), getType().getSizes());
}

} // namespace tcc::prim
