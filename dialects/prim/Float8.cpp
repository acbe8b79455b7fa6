#include "prim/Float8.h"

#include "prim/Locations.h"
#include "prim/Rules.h"

using namespace mlir;

namespace tcc::prim {
namespace {

/// A scaled matmul takes a multiple of 16 bytes of every row of a factor and of the result.
constexpr int64_t sizeUnit = 16;

struct Stored {
  Tensor matrix;
  bool isTransposed = false;
};

/// The matrix that `x` is, or is the transpose of. Kernels read it in that orientation.
Stored asStored(Tensor x) {
  Stored stored{x};
  while (auto view = stored.matrix.value().getDefiningOp<TransposeOp>())
    stored = {x.builder().use(view.getInput()), !stored.isTransposed};
  return stored;
}

Tensor transposed(Tensor matrix) { return swapAxes(matrix, 0, 1); }

bool isWhole(const Expr &size) { return mod(size, sizeUnit) == 0; }

/// `x` with zeros up to whole units, and with contiguous rows. Both sizes are padded, so that one
/// kernel writes a matrix and its transpose.
Tensor forLibrary(Tensor x, bool early = false) {
  auto [matrix, isTransposed] = asStored(x);
  for (int64_t axis : {0, 1})
    if (!isWhole(matrix.size(axis)))
      matrix = padTo(matrix, axis, 0, ceilDiv(matrix.size(axis), sizeUnit) * sizeUnit);
  return isTransposed ? x.builder().make<TransposedCopyOp>(matrix.type(), matrix.value(), early)
                      : matrix;
}

/// A factor as the library takes it, with the number of its rows that are not padding.
struct Prepared {
  Tensor elements, scale;
  Expr rows;
};

Tensor multiply(const Prepared &a, const Prepared &b, DType matmulType, DType dtype, bool fast) {
  bool areScalars = a.scale.numElements() == 1 && b.scale.numElements() == 1;
  SmallVector<Value, 2> scales;
  if (areScalars)
    scales = {reshape(a.scale, {}).value(), reshape(b.scale, {}).value()};
  Tensor padded = a.elements.builder().make<ScaledMatmulOp>(
      a.elements.type().with(areScalars ? dtype : matmulType), a.elements.value(),
      b.elements.value(), scales, fast);
  Tensor result = slice(slice(padded, 0, 0, a.rows), 1, 0, b.rows);
  if (areScalars)
    return result;
  // Only Hopper's library scales rows, so the kernel that reads the matmul does.
  Tensor byRows = widen(result) * a.scale;
  return convert(byRows * reshape(b.scale, {1, b.scale.numElements()}), dtype);
}

Tensor largestAlong(Tensor matrix, int64_t axis) {
  return reduce(Reduction::Max, abs(widen(matrix)), {axis});
}

/// The rows go first, so that a kernel which writes the matrix by rows finds theirs in passing.
Tensor largestMagnitude(Tensor x) {
  return reshape(reduce(Reduction::Max, largestAlong(asStored(x).matrix, 1), {0}), {});
}

/// The arithmetic is that of torchao's recipes, and for `delayed` that of Transformer Engine.
class Recipe {
public:
  Recipe(Float8LinearOp op, Builder &b) : op(op), b(b) {}

  Prepared input(Tensor x, bool early = false) { return quantize(x, DType::F8E4M3, 0, early); }
  Prepared weight(Tensor x) { return quantize(x, DType::F8E4M3, 1, false); }
  Prepared gradient(Tensor x) {
    return quantize(x, is(Float8Recipe::Rowwise) ? DType::F8E4M3 : DType::F8E5M2, 2, false);
  }

  static Tensor product(const Prepared &a, const Prepared &b, DType dtype, bool fast = false) {
    // Rows are scaled by powers of two, which commute with rounding to bf16. f16 would overflow.
    return multiply(a, b, dtype == DType::BF16 ? dtype : DType::F32, dtype, fast);
  }

private:
  bool is(Float8Recipe recipe) { return op.getRecipe() == recipe; }

  /// What stretches `stored` over the range of `dtype`. `axis` is the one that the matmul sums.
  Tensor scaleOf(Tensor stored, int64_t axis, DType dtype, unsigned history) {
    auto filling = [&](Tensor largest) { return largestFinite(dtype) / maximum(largest, 1e-12); };
    if (is(Float8Recipe::Tensorwise))
      return filling(largestMagnitude(stored));
    if (is(Float8Recipe::Rowwise)) {
      constexpr int64_t exponentBits = 0x7f800000;
      return bitcast(bitcast(filling(largestAlong(stored, axis)), DType::I32) & exponentBits,
                     DType::F32);
    }
    require(history < op.getHistories().size(), "the gradient of a layer has no history");
    Tensor past = reshape(reduce(Reduction::Max, b.use(op.getHistories()[history]), {0}), {});
    Tensor isKnown = past > 0;
    return op.getColdStart() ? select(isKnown, filling(past), 1)
                             : filling(select(isKnown, past, largestMagnitude(stored)));
  }

  Prepared quantize(Tensor x, DType dtype, unsigned history, bool early) {
    auto [stored, isTransposed] = asStored(x);
    Tensor scale = materialize(scaleOf(stored, isTransposed ? 0 : 1, dtype, history));
    Tensor wide = widen(stored);
    Tensor scaled = minimum(maximum(wide * scale, -largestFinite(dtype)), largestFinite(dtype));
    // With an old scale the clamp would hide an infinity, which loss scaling must see.
    if (is(Float8Recipe::Delayed))
      scaled = fma(wide, 0, scaled);
    Tensor elements = convert(scaled, dtype);
    Tensor inverse = materialize(1 / scale);
    return {forLibrary(isTransposed ? transposed(elements) : elements, early),
            is(Float8Recipe::Rowwise) ? reshape(inverse, {x.size(0), 1}) : inverse, x.size(0)};
  }

  Float8LinearOp op;
  Builder &b;
};

void requireFloat8Matrix(TensorType type) {
  require(type.getRank() == 2 && isFloat8(type.getDtype()) && isWhole(type.getSizes()[1]),
          "expected a float8 matrix whose rows are a multiple of ", sizeUnit, ", not ", type);
}

void requireResultType(DType dtype) {
  require(isFloat(dtype) && !isFloat8(dtype) && dtype != DType::F64,
          "expected f16, bf16 or f32, not ", nameOf(dtype));
}

[[noreturn]] void refuseGradient(Operation *op) {
  throw ErrorAt(op->getLoc(), "_scaled_mm has no gradient, in PyTorch either; export the model "
                              "without float8 and compile it with --fp8, or export a joint graph");
}

} // namespace

Tensor scaledMatmul(ScaledFactor a, ScaledFactor b, DType dtype, bool fast) {
  auto prepare = [](ScaledFactor x) {
    return Prepared{forLibrary(x.elements), x.scale, x.elements.size(0)};
  };
  Prepared left = prepare(a);
  return multiply(left, prepare(b), DType::F32, dtype, fast);
}

TensorType ScaledMatmulOp::typeRule() {
  TensorType a = getLhs().getType(), b = getRhs().getType();
  requireFloat8Matrix(a);
  requireFloat8Matrix(b);
  require(a.getSizes()[1] == b.getSizes()[1] && isWhole(b.getSizes()[0]), "cannot multiply ", a,
          " by the transpose of ", b);
  require(getScales().empty() || getScales().size() == 2, "expected two scales, or none");
  for (Value scale : getScales())
    requireSame(typeOf(scale), TensorType::get(getContext(), {}, DType::F32), "a scale");
  requireResultType(getType().getDtype());
  return getType().with({a.getSizes()[0], b.getSizes()[0]});
}
Expr ScaledMatmulOp::flops() {
  return 2 * getType().getNumElements() * getLhs().getType().getSizes()[1];
}
void ScaledMatmulOp::vjp(Gradients &) { refuseGradient(*this); }

TensorType TransposedCopyOp::typeRule() {
  TensorType from = getInput().getType();
  requireFloat8Matrix(from);
  TensorType to = from.with({from.getSizes()[1], from.getSizes()[0]});
  requireFloat8Matrix(to);
  return to;
}
void TransposedCopyOp::vjp(Gradients &grads) {
  grads.add(getInput(), transposed(grads.of(getResult())));
}

Tensor recordMagnitude(Tensor history, Tensor matrix) {
  Tensor largest = reshape(largestMagnitude(matrix), Expr(1));
  Tensor next = concat({largest, slice(history, 0, 0, historyLength - 1)}, 0);
  return select(abs(largest) < std::numeric_limits<double>::infinity(), next, history);
}

TensorType Float8LinearOp::typeRule() {
  TensorType x = getInput().getType(), weight = getWeight().getType();
  require(x.getRank() == 2 && weight.getRank() == 2 && x.getSizes()[1] == weight.getSizes()[0],
          "cannot multiply the matrices ", x, " and ", weight);
  for (TensorType type : {x, weight, getType()})
    requireResultType(type.getDtype());
  size_t count = getHistories().size();
  require(getRecipe() == Float8Recipe::Delayed ? count == 2 || count == 3 : count == 0,
          "the delayed recipe takes two or three histories, and the others none");
  for (Value history : getHistories())
    requireSame(typeOf(history), TensorType::get(getContext(), Expr(historyLength), DType::F32),
                "a history");
  return getType().with({x.getSizes()[0], weight.getSizes()[1]});
}

Tensor Float8LinearOp::decompose(Builder &b) {
  Recipe recipe(*this, b);
  Prepared x = recipe.input(b.use(getInput()));
  return Recipe::product(x, recipe.weight(transposed(b.use(getWeight()))), getType().getDtype(),
                         /*fast=*/true);
}

// What these rules share with `decompose` is merged later, as equal ops.
void Float8LinearOp::vjp(Gradients &grads) {
  Tensor x = grads.use(getInput());
  Tensor weight = grads.use(getWeight());
  Tensor g = convert(grads.of(getResult()), x.dtype());
  Builder &b = g.builder();
  Recipe recipe(*this, b);
  if (grads.wants(getInput())) {
    Prepared rows = recipe.gradient(g);
    grads.add(getInput(), Recipe::product(rows, recipe.weight(weight), x.dtype()));
  }
  if (grads.wants(getWeight())) {
    Prepared inputs;
    {
      // Forward saves this in place of the input, which is twice as large.
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(*this);
      inputs = recipe.input(transposed(x), /*early=*/true);
    }
    Prepared gradients = recipe.gradient(transposed(g));
    Tensor sums = asStored(weight).isTransposed
                      ? transposed(Recipe::product(gradients, inputs, x.dtype()))
                      : Recipe::product(inputs, gradients, x.dtype());
    grads.add(getWeight(), convert(sums, weight.dtype()));
  }
  if (getHistories().size() == 3)
    grads.update(getHistories()[2], recordMagnitude(grads.use(getHistories()[2]), g));
}

} // namespace tcc::prim
