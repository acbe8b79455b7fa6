// A matmul is a call of cuBLASLt, with fallback kernels for the epilogues that it may lack.
#include "Cublas.h"
#include "LibraryCall.h"
#include "prim/Tensor.h"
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
    kernel::StoreOp::create(b, element, writer.bufferFor(output),
                            ExprAttr::get(b.getContext(), address), ExprsAttr(), ValueRange());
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

/// Spells prim.gelu or its slope for one element of the compute type, as the op's definition does.
Value spell(Tensor (*function)(Tensor, bool), ImplicitLocOpBuilder &b, Value x, DType dtype) {
  Block definition;
  prim::Builder tensors(b.getLoc(), b.getContext());
  tensors.setInsertionPointToEnd(&definition);
  Value input = definition.addArgument(tensors.tensorType({}, dtype), b.getLoc());
  auto composite =
      function(tensors.use(input), /*approximate=*/true).value().getDefiningOp<Composite>();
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
  DType wide = computeType(op.getType().getDtype());
  Value element = activation.load(before, position);
  element = op.getGelu()
                ? spell(gelu, activation.b, element, wide)
                : arith::MulFOp::create(
                      activation.b, element,
                      spell(geluSlope, activation.b, activation.load(op.getSum(), position), wide));
  OwningOpRef<kernel::FuncOp> kernel = activation.finish(element, position);
  kernel->tie(/*input=*/0, /*output=*/0, /*isPartial=*/false);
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

Expr bytesTouchedBy(plan::MatmulOp call) {
  ShapeRef sizes = call.getSizes();
  const Expr &batch = sizes[0], &m = sizes[1], &n = sizes[2], &k = sizes[3];
  auto copies = [&](ShapeRef layout) { return layout[2] == 0 ? Expr(1) : batch; };
  // Both calls of a split matmul touch whatever lacks the size that is split.
  auto calls = [&](int64_t size) { return call.getSplit() == size ? 2 : 1; };
  Expr matrices = calls(2) * copies(call.getLhsLayout()) * m * k +
                  calls(1) * copies(call.getRhsLayout()) * k * n;
  Expr others = batch * m * n * (2 * calls(3) - (call.getSum() ? 0 : 1));
  if (call.getBias())
    others = others + calls(1) * n;
  if (call.getNumResults() == 2)
    others = others + (call.getGelu() ? m * n : call.getSumsRhs() ? n : m);
  return matrices * byteWidth(call.getLhs().getType().getDtype()) +
         others * byteWidth(typeOf(call.getResult(0)).getDtype());
}

struct MatmulLowering final : LoweringOf<MatmulOp> {
  using LoweringOf::LoweringOf;

  OperandLayout operandLayout(unsigned operand) override {
    return operand < 2 ? OperandLayout::Matrices : OperandLayout::Dense;
  }
  const char *whyUnfused() override { return matmulIsUnfused; }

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

    Value second = op.getSecond() && !op.getSecond().use_empty() ? op.getSecond() : nullptr;
    bool sums = second && !op.getGelu();
    FlatSymbolRefAttr fallback, finish;
    if (op.getBias())
      fallback = b.kernels.add(writeFill(op));
    if (op.getGelu() || op.getGeluSlope())
      finish = b.kernels.add(writeGelu(op));
    if (sums)
      finish = b.kernels.add(writeBiasGradient(op, op.getSumsRhs() ? *rhs : *lhs, sizes[3]));

    SmallVector<Value> inputs = b.inputsOf(op);
    ExprAttr stride =
        op.getPadded() ? ExprAttr::get(b.getContext(), op.getType().getSizes().back()) : ExprAttr();
    SmallVector<Type, 2> types = {b.bufferType(op->getResult(0))};
    if (second)
      types.push_back(b.bufferType(second));
    auto call = plan::MatmulOp::create(
        b, op.getLoc(), types, inputs[0], inputs[1], op.getBias() ? inputs[2] : Value(),
        op.getSum() ? inputs.back() : Value(), /*outputs=*/ValueRange(), sizes, layout(*lhs),
        layout(*rhs),
        /*flops=*/2 * product(sizes), /*bytes=*/Expr(), lhs->transposed, rhs->transposed, stride,
        op.getSplitAttr(), op.getGelu(), sums && op.getSumsRhs(), fallback, finish,
        /*joined=*/false, op.getGeluSlope());
    call.setBytes(bytesTouchedBy(call));
    for (auto [stored, result] : llvm::zip(op->getResults(), call.getResults()))
      b.replace(stored, result);
  }
};

struct MatmulCall final : CallOf<plan::MatmulOp> {
  using CallOf::CallOf;

  Value output() { return getWritten()[0]; }
  /// Where the bias-gradient epilogue writes, or null.
  Value sums() { return getGelu() ? Value() : second(); }
  Value second() { return getWritten().size() == 2 ? getWritten()[1] : Value(); }
  /// What an epilogue writes or reads beside the result, or null.
  Value geluInput() { return getGeluSlope() ? getSum() : getGelu() ? second() : Value(); }
  Value addend() { return getGeluSlope() ? Value() : getSum(); }
  /// How many calls of the library it adds, with state where the runtime puts it.
  int64_t numCalls() { return getJoined() ? 0 : getSplit() ? 2 : 1; }

  LogicalResult verifyCall() override {
    if (getSizes().size() != 4 || getLhsLayout().size() != 3 || getRhsLayout().size() != 3)
      return emitOpError("needs four sizes, and three numbers in each layout");
    if (getWritten().empty() || getWritten().size() > 2)
      return emitOpError("needs one or two outputs");
    if (static_cast<bool>(getBias()) != getFallback().has_value())
      return emitOpError("needs a fallback exactly when it has a bias");
    if (getGeluSlope() && (!getSum() || getBias() || getGelu() || second()))
      return emitOpError("needs a sum and no other epilogue with `gelu_slope`");
    if ((epilogue() != abi::Epilogue::None) != getFinish().has_value())
      return emitOpError("needs a kernel to finish exactly when it has `gelu` or a second output");
    if (getSplit() && (*getSplit() < 1 || *getSplit() > 3 || getFinish()))
      return emitOpError("can split size 1, 2 or 3, and only if it needs no kernel to finish");
    return success();
  }

  /// The fallback for a bias could not add in place.
  std::optional<unsigned> overwrittenInput(unsigned output) override {
    if (output > 0 || !addend() || getBias())
      return std::nullopt;
    return getSumMutable()[0].getOperandNumber();
  }

  Expr flops() override { return getFlops(); }
  Expr bytes() override { return getBytes(); }
  SmallVector<Expr, 2> scratchBytes() override { return {scratchForMatmul(*this, flops())}; }

  void count(plan::Totals &totals) override {
    int64_t runs = plan::runs(product(getSizes().drop_back()));
    totals.addCalls(numCalls() * runs, bytes() * runs, flops());
  }

  std::string tuningKey() override {
    auto form = [](bool transposed) { return transposed ? "T" : "N"; };
    return concatenate("matmul ", toString(getSizes()), " ", form(getLhsTransposed()),
                       form(getRhsTransposed()), " ", nameOf(getLhs().getType().getDtype()), " to ",
                       nameOf(typeOf(output()).getDtype()), getBias() ? ", bias" : "",
                       addend() ? ", sum" : "", getGelu() ? ", GELU" : "",
                       geluInput() ? ", GELU's input" : "", sums() ? ", bias gradient" : "");
  }

  StringRef reportKind() override { return "matmul"; }

  void describe(plan::ReportStream &report) override {
    report.number("flops", flops());
    report.dtype("dtype", getLhs());
    for (auto [key, size] : llvm::zip_equal(std::array{"batch", "m", "n", "k"}, getSizes()))
      report.number(key, size);
    report.attribute("bias", static_cast<bool>(getBias()));
    report.attribute("accumulates", static_cast<bool>(addend()));
    report.attribute("gelu", getGelu());
    report.attribute("gelu_gradient", getGeluSlope());
    report.attribute("bias_gradient", static_cast<bool>(sums()));
    report.attribute("padded", getResultStride().has_value());
    report.attribute("calls", numCalls());
  }

  int64_t addFill(StepWriter &writer) {
    if (!getFallback())
      return abi::none;
    if (getSum())
      return writer.addLaunch(*getFallback(), {getBias(), getSum(), output()});
    return writer.addLaunch(*getFallback(), {getBias(), output()});
  }

  int64_t addFinish(StepWriter &writer) {
    if (!getFinish())
      return abi::none;
    if (getGeluSlope())
      return writer.addLaunch(*getFinish(), {output(), getSum(), output()});
    if (getGelu())
      return writer.addLaunch(*getFinish(), {output(), output()});
    return writer.addLaunch(*getFinish(), {getSumsRhs() ? getRhs() : getLhs(), sums()});
  }

  abi::Epilogue epilogue() {
    if (getGeluSlope())
      return abi::Epilogue::GeluSlope;
    if (!sums())
      return getGelu() ? abi::Epilogue::Gelu : abi::Epilogue::None;
    return getSumsRhs() ? abi::Epilogue::SumB : abi::Epilogue::SumA;
  }

  plan::RecordIndex writeRecord(StepWriter &writer) override {
    using abi::Matmul;
    DType inputType = getLhs().getType().getDtype();
    ShapeRef sizes = getSizes();
    bool addsInPlace = getSum() == output();
    Record<Matmul> record = writer.tables.record<Matmul>();
    record.set(&Matmul::fillWithBias, addFill(writer))
        .set(&Matmul::finish, addFinish(writer))
        .set(&Matmul::inputType, inputType)
        .set(&Matmul::outputType, prim::typeOf(output()).getDtype())
        .set(&Matmul::allowTf32, writer.allowTf32 && inputType == DType::F32)
        .set(&Matmul::batch, sizes[0])
        .set(&Matmul::m, sizes[1])
        .set(&Matmul::n, sizes[2])
        .set(&Matmul::k, sizes[3])
        .set(&Matmul::a, matrixRecord(writer, getLhs(), getLhsLayout(), getLhsTransposed()))
        .set(&Matmul::b, matrixRecord(writer, getRhs(), getRhsLayout(), getRhsTransposed()))
        .set(&Matmul::d, writer.buffer(output()))
        .set(&Matmul::bias, writer.buffer(getBias()))
        .set(&Matmul::accumulate, addsInPlace)
        .set(&Matmul::c, writer.buffer(addsInPlace ? Value() : addend()))
        .set(&Matmul::geluInput, writer.buffer(geluInput()))
        .set(&Matmul::rowStride, getResultStride().value_or(0))
        .set(&Matmul::split, static_cast<abi::Split>(getSplit().value_or(0)))
        .set(&Matmul::epilogue, epilogue())
        .set(&Matmul::sums, writer.buffer(sums()))
        .set(&Matmul::joined, getJoined());
    return {abi::StepKind::Matmul, writer.add(&abi::Program::matmuls, record)};
  }
};

struct FallbackUses : SymbolUserOpInterface::ExternalModel<FallbackUses, plan::MatmulOp> {
  static LogicalResult verifySymbolUses(Operation *step, SymbolTableCollection &symbols) {
    auto op = cast<plan::MatmulOp>(step);
    if (op.getFallback() &&
        failed(plan::verifyKernelUse(op, op.getFallbackAttr(), op.getSum() ? 2 : 1, 1, symbols)))
      return failure();
    return op.getFinish() ? plan::verifyKernelUse(op, op.getFinishAttr(), op.getGeluSlope() ? 2 : 1,
                                                  1, symbols)
                          : success();
  }
};

} // namespace
} // namespace tcc::calls

void tcc::plan::MatmulOp::attachModels(MLIRContext &context) {
  calls::attachRoutine<calls::MatmulLowering, calls::MatmulCall>(context);
  attachInterface<calls::FallbackUses>(context);
}
