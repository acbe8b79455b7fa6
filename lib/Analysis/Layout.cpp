#include "tcc/Analysis/Layout.h"

#include "tcc/Support/Error.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

Value bufferOf(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getInput();
  return value;
}

Strides stridesOf(Value view) {
  auto name = [](size_t dimension) { return concatenate("d", dimension); };
  Index coordinates;
  for (auto [dimension, size] : llvm::enumerate(typeOf(view).getSizes()))
    coordinates.push_back(Expr::index(name(dimension), size));
  Index index = coordinates;
  for (; auto op = view.getDefiningOp<View>(); view = op->getOperand(0))
    index = op.sourceIndex(index);
  Expr address = linearize(index, typeOf(view).getSizes());

  auto addressAtUnit = [&](StringRef coordinate) {
    return address.substitute([&](const Atom &symbol) {
      return symbol.extent ? std::optional<Expr>(symbol.name == coordinate) : std::nullopt;
    });
  };
  Strides strides{.offset = addressAtUnit("")};
  Expr strided = strides.offset;
  for (auto [dimension, coordinate] : llvm::enumerate(coordinates)) {
    strides.steps.push_back(addressAtUnit(name(dimension)) - strides.offset);
    strided = strided + strides.steps.back() * coordinate;
  }
  strides.exact = strided == address;
  return strides;
}

/// The one stride that walks all of these dimensions in order.
static std::optional<Expr> jointStride(ShapeRef sizes, ShapeRef steps) {
  Expr stride = 0;
  Expr inner = 1;
  for (auto [size, step] : llvm::reverse(llvm::zip_equal(sizes, steps))) {
    if (size == 1)
      continue;
    if (inner == 1)
      stride = step;
    if (step != stride * inner)
      return std::nullopt;
    inner = inner * size;
  }
  return provablyLessOrEqual(0, stride) ? std::optional(stride) : std::nullopt;
}

Value baseOfViews(Value value) {
  while (auto view = value.getDefiningOp<View>())
    value = view->getOperand(0);
  return value;
}

std::optional<StridedLayout> findStridedLayout(Value view) {
  Strides strides = stridesOf(view);
  auto isForward = [](const Expr &step) { return provablyLessOrEqual(0, step); };
  if (!strides.exact || !llvm::all_of(strides.steps, isForward))
    return std::nullopt;
  return StridedLayout{baseOfViews(view), strides.offset, strides.steps};
}

std::optional<MatrixLayout> findMatrixLayout(Value matrices) {
  ShapeRef sizes = typeOf(matrices).getSizes();
  Strides strides = stridesOf(matrices);
  ShapeRef steps = strides.steps;
  std::optional<Expr> batchStride = jointStride(sizes.drop_back(2), steps.drop_back(2));
  if (!strides.exact || !batchStride)
    return std::nullopt;
  for (bool transposed : {false, true}) {
    size_t along = sizes.size() - (transposed ? 2 : 1);
    size_t across = sizes.size() - (transposed ? 1 : 2);
    Expr leading = sizes[across] == 1 ? sizes[along] : steps[across];
    if ((sizes[along] == 1 || steps[along] == 1) && provablyLessOrEqual(sizes[along], leading))
      return MatrixLayout{baseOfViews(matrices), strides.offset, leading, *batchStride, transposed};
  }
  return std::nullopt;
}

} // namespace tcc
