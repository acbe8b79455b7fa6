#include "prim/Convolution.h"

#include "prim/Rules.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace tcc::prim {
namespace {

ConvolutionWindow windowOf(ConvolutionOp op) {
  return {llvm::to_vector<4>(op.getStrides()), llvm::to_vector<4>(op.getPadding()),
          llvm::to_vector<4>(op.getDilations())};
}

Tensor convolveAsStored(ConvolutionRole yields, Tensor first, Tensor second, ShapeRef sizes,
                        const ConvolutionWindow &window, bool channelsLast) {
  return first.builder().make<ConvolutionOp>(
      first.type().with(sizes), yields, first.value(), second.value(), ArrayRef(window.strides),
      ArrayRef(window.padding), ArrayRef(window.dilations), channelsLast);
}

Tensor convolveInOrder(ConvolutionRole yields, Tensor first, Tensor second, ShapeRef sizes,
                       const ConvolutionWindow &window, bool channelsLast) {
  SmallVector<int64_t> order = storageOrder(first.rank(), channelsLast);
  Tensor left = transpose(first, order);
  Tensor right = transpose(second, order);
  Tensor result =
      convolveAsStored(yields, left, right, applyPermutation(sizes, order), window, channelsLast);
  return transpose(result, invertPermutationVector(order));
}

} // namespace

SmallVector<int64_t> storageOrder(int64_t rank, bool channelsLast) {
  auto order = llvm::to_vector(llvm::seq(rank));
  if (channelsLast)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Tensor convolve(ConvolutionRole yields, Tensor first, Tensor second, ShapeRef sizes,
                const ConvolutionWindow &window) {
  require(!isFloat8(first.dtype()), "a convolution does not take ", nameOf(first.dtype()));
  return convolveAsStored(yields, first, second, sizes, window, /*channelsLast=*/false);
}

Tensor withChannelsLast(Builder &b, ConvolutionOp op) {
  return convolveInOrder(op.getYields(), b.use(op.getFirst()), b.use(op.getSecond()),
                         op.getType().getSizes(), windowOf(op), /*channelsLast=*/true);
}

std::array<Shape, 3> sizesByRole(ConvolutionOp op) {
  SmallVector<int64_t> order =
      invertPermutationVector(storageOrder(op.getType().getRank(), op.getChannelsLast()));
  auto sizes = [&](Value value) {
    return Shape(applyPermutation(typeOf(value).getSizes(), order));
  };
  return byRole(op.getYields(), sizes(op.getFirst()), sizes(op.getSecond()), sizes(op.getResult()));
}

TensorType ConvolutionOp::typeRule() {
  TensorType type = getType();
  requireElements(type, Elements::Float);
  require(type.getRank() >= 3 && type.getRank() <= 5, "expected 1 to 3 spatial dimensions in ",
          type);
  for (Value operand : getOperands())
    require(typeOf(operand).getRank() == type.getRank() &&
                typeOf(operand).getDtype() == type.getDtype(),
            "expected operands with the rank and the elements of ", type, ", not ",
            typeOf(operand));
  auto requireList = [&](ArrayRef<int64_t> values, int64_t least, const char *what) {
    require(std::ssize(values) == type.getRank() - 2 && *llvm::min_element(values) >= least,
            "expected a ", what, " of at least ", least, " for each spatial dimension");
  };
  requireList(getStrides(), 1, "stride");
  requireList(getPadding(), 0, "padding");
  requireList(getDilations(), 1, "dilation");

  auto [input, weight, output] = sizesByRole(*this);
  if (input[1].isConstant() && weight[0].isConstant() && weight[1].isConstant() && input[1] != 0)
    require(weight[1] != 0 && mod(input[1], weight[1]) == 0 &&
                mod(weight[0], floorDiv(input[1], weight[1])) == 0,
            "a weight of ", toString(weight), " does not divide ", input[1],
            " channels into groups");
  Shape expected = {input[0], weight[0]};
  ConvolutionWindow window = windowOf(*this);
  for (int64_t axis = 2; axis < type.getRank(); ++axis)
    expected.push_back(window.outputSize(axis - 2, input[axis], weight[axis]));
  require(output == expected, "expected an output of ", toString(expected), ", not ",
          toString(output));
  return type;
}

Expr ConvolutionOp::flops() {
  auto [input, weight, output] = sizesByRole(*this);
  return convolutionFlops(weight, output);
}

// The three roles are the partial derivatives of one trilinear form. So the gradient of an operand
// is the op that yields its role, with the result's gradient in the result's role.
void ConvolutionOp::vjp(Gradients &grads) {
  std::array<Tensor, 3> tensors =
      byRole(getYields(), grads.use(getFirst()), grads.use(getSecond()), grads.of(getResult()));
  for (auto role : {ConvolutionRole::Input, ConvolutionRole::Weight, ConvolutionRole::Output}) {
    Tensor operand = tensors[static_cast<size_t>(role)];
    if (role == getYields() || !grads.wants(operand.value()))
      continue;
    Tensor first = tensors[role == ConvolutionRole::Input ? 1 : 0];
    Tensor second = tensors[role == ConvolutionRole::Output ? 1 : 2];
    grads.add(operand.value(), convolveAsStored(role, first, second, operand.sizes(),
                                                windowOf(*this), getChannelsLast()));
  }
}

} // namespace tcc::prim
