// A matmul is a call of cuBLASLt, with fallback kernels for the epilogues that it may lack.
#include "Lowering.h"
#include "tcc/Analysis/Layout.h"
#include "tcc/Fusion/KernelWriter.h"
#include "tcc/Support/Error.h"

#include <numeric>

using namespace mlir;
using namespace tcc::prim;

namespace tcc::calls {
namespace {

/// A kernel that does the work of an epilogue. It computes in the compute type.
class FallbackKernel {
public:
  FallbackKernel(Value output, kernel::Kind kind, ShapeRef sizes, int64_t vectorWidth,
                 int64_t threadsPerReduction)
      : b(UnknownLoc::get(output.getContext()), output.getContext()),
        writer(output.getContext(), output), output(output) {
    b.setInsertionPointToEnd(
        writer.addSpace(kind, sizes, vectorWidth, threadsPerReduction).getBody());
    bytes = typeOf(output).getNumBytes();
  }

  /// Each tensor is a buffer of its own, and is loaded once.
  Value load(Value tensor, const Expr &address, ShapeRef guards = {}) {
    bytes = bytes + typeOf(tensor).getNumBytes();
    DType dtype = typeOf(tensor).getDtype();
    Value element = kernel::LoadOp::create(
        b, scalarType(b.getContext(), dtype), writer.bufferFor(tensor),
        ExprAttr::get(b.getContext(), address),
        guards.empty() ? ExprsAttr() : ExprsAttr::get(b.getContext(), guards), ValueRange());
    Type wide = scalarType(b.getContext(), computeType(dtype));
    return element.getType() == wide ? element : arith::ExtFOp::create(b, wide, element);
  }

  OwningOpRef<kernel::FuncOp> finish(Value element, const Expr &address) {
    if (Type type = scalarType(b.getContext(), typeOf(output).getDtype());
        type != element.getType())
      element = arith::TruncFOp::create(b, type, element);
    kernel::StoreOp::create(b, element, writer.bufferFor(output), address, ValueRange());
    return writer.finish(bytes);
  }

  ImplicitLocOpBuilder b;

private:
  fusion::KernelWriter writer;
  Value output;
  Expr bytes;
};

FallbackKernel loopOver(Value output) {
  prim::TensorType type = typeOf(output);
  return {output, kernel::Kind::Loop, type.getNumElements(),
          std::gcd(16 / byteWidth(type.getDtype()), type.getSizes().back().knownDivisor()), 1};
}

OwningOpRef<kernel::FuncOp> writeFill(MatmulOp op) {
  FallbackKernel fill = loopOver(op);
  Expr position = Expr::symbol("i");
  Expr column = mod(position, op.getType().getSizes().back());
  Shape guards;
  if (op.getPadded())
    guards.push_back(typeOf(op.getBias()).getNumElements() - 1 - column);
  Value element = fill.load(op.getBias(), column, guards);
  if (op.getSum())
    element = arith::AddFOp::create(fill.b, element, fill.load(op.getSum(), position));
  return fill.finish(element, position);
}

/// Spells prim.gelu for one element of the compute type, as that op's definition does.
Value geluOf(ImplicitLocOpBuilder &b, Value x, DType dtype) {
  Block definition;
  prim::Builder tensors(b.getLoc(), b.getContext());
  tensors.setInsertionPointToEnd(&definition);
  Value input = definition.addArgument(tensors.tensorType({}, dtype), b.getLoc());
  auto composite = gelu(tensors.use(input), /*approximate=*/true).value().getDefiningOp<GeluOp>();
  Value result = composite.decompose(tensors).value();
  IRMapping scalars;
  scalars.map(input, x);
  for (Operation &op : definition) {
    auto operands =
        llvm::map_to_vector(op.getOperands(), [&](Value v) { return scalars.lookup(v); });
    if (auto step = dyn_cast<Elementwise>(op))
      scalars.map(op.getResult(0), step.emitScalar(b, operands));
    else if (std::optional<Scalar> number = constantOf(op.getResult(0)))
      scalars.map(op.getResult(0),
                  arith::ConstantOp::create(b, b.getFloatAttr(x.getType(), number->toDouble())));
  }
  return scalars.lookup(result);
}

OwningOpRef<kernel::FuncOp> writeGelu(MatmulOp op) {
  Block operands; // The kernel's input is the same memory as its output, under another name.
  Value before = operands.addArgument(op.getType(), op.getLoc());
  FallbackKernel activation = loopOver(op);
  Expr position = Expr::symbol("i");
  Value element =
      geluOf(activation.b, activation.load(before, position), computeType(op.getType().getDtype()));
  OwningOpRef<kernel::FuncOp> kernel = activation.finish(element, position);
  kernel->setOverwrites(ArrayRef<int64_t>{0});
  return kernel;
}

OwningOpRef<kernel::FuncOp> writeBiasGradient(MatmulOp op, const MatrixLayout &factor,
                                              const Expr &k) {
  Expr columns = op.getBiasGradient().getType().getNumElements();
  // One stage must do, so it takes a narrow vector for the sake of more threads.
  FallbackKernel sum(op.getBiasGradient(), kernel::Kind::Column, {1, k, columns},
                     std::gcd(2, columns.knownDivisor()), 32);
  Expr row = Expr::symbol("r"), column = Expr::symbol("c");
  bool alongRows = factor.transposed == op.getSumsRhs();
  Expr address =
      alongRows ? column * factor.leadingDimension + row : row * factor.leadingDimension + column;
  Value element = sum.load(factor.base, factor.offset + address);
  return sum.finish(kernel::ReduceOp::create(sum.b, kernel::Combiner::Sum, element), column);
}

struct MatmulLowering final : LoweringOf<MatmulOp> {
  using LoweringOf::LoweringOf;

  OperandLayout operandLayout(unsigned operand) override {
    return operand < 2 ? OperandLayout::Matrices : OperandLayout::Dense;
  }
  const char *whyUnfused() override { return "a matrix product is a library call"; }

  void lower(fusion::CallBuilder &b) override {
    MatmulOp op = *this;
    std::optional<MatrixLayout> lhs = findMatrixLayout(op.getLhs());
    std::optional<MatrixLayout> rhs = findMatrixLayout(op.getRhs());
    if (!lhs || !rhs)
      fail("run --tcc-assign-layouts before fusion");
    auto layout = [](const MatrixLayout &m) {
      return Shape{m.offset, m.leadingDimension, m.batchStride};
    };
    ShapeRef left = op.getLhs().getType().getSizes();
    Shape sizes = {product(left.drop_back(2)), left[left.size() - 2],
                   op.getRhs().getType().getSizes().back(), left.back()};

    Value sum = op.getBiasGradient();
    if (sum && sum.use_empty())
      sum = {};
    FlatSymbolRefAttr fallback, finish;
    if (op.getBias())
      fallback = b.kernels.add(writeFill(op));
    if (op.getGelu())
      finish = b.kernels.add(writeGelu(op));
    if (sum)
      finish = b.kernels.add(writeBiasGradient(op, op.getSumsRhs() ? *rhs : *lhs, sizes[3]));

    SmallVector<Value> inputs = b.inputsOf(op);
    ExprAttr stride =
        op.getPadded() ? ExprAttr::get(b.getContext(), op.getType().getSizes().back()) : ExprAttr();
    auto call = kernel::MatmulOp::create(
        b, op.getLoc(), b.bufferType(op), sum ? b.bufferType(sum) : Type(), inputs[0], inputs[1],
        ArrayRef(inputs).drop_front(2), ShapeRef(sizes), ShapeRef(layout(*lhs)),
        ShapeRef(layout(*rhs)), lhs->transposed, rhs->transposed, stride, op.getSplitAttr(),
        static_cast<bool>(op.getSum()), op.getGelu(), sum && op.getSumsRhs(), fallback, finish);
    b.replace(op.getResult(), call.getResult());
    if (sum)
      b.replace(sum, call.getFactorSum());
  }
};

} // namespace

void attachMatmul(MLIRContext &context) { attachLowering<MatmulLowering>(context); }

} // namespace tcc::calls
