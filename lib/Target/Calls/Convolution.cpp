// A convolution, or one of its two gradients, is a call of cuDNN.
#include "prim/Convolution.h"
#include "LibraryCall.h"
#include "tcc/Support/Error.h"

#include <numeric>

using namespace mlir;

namespace tcc::calls {
namespace {

struct ConvolutionLowering final : LoweringOf<prim::ConvolutionOp> {
  using LoweringOf::LoweringOf;

  const char *whyUnfused() override { return "a convolution is a library call"; }

  void lower(fusion::CallBuilder &b) override {
    auto [input, weight, output] = prim::sizesByRole(*this);
    b.lowerTo<plan::ConvolutionOp>(*this, getYields(), input, weight, output, getStrides(),
                                   getPadding(), getDilations(), getChannelsLast());
  }
};

constexpr int64_t mebibyte = 1 << 20;
constexpr int64_t leastScratch = 4 * mebibyte;
/// Tensor cores read this much at a time, from an address that it divides.
constexpr int64_t tensorCoreBytes = 16;

/// What cuDNN's engines on tensor cores take for a copy of one image. They set up to 8 groups apart
/// at a time and pad their channels, and before Hopper they round to TF32 in a copy.
Expr bytesCopiedOf(ShapeRef sizes, const Expr &groups, DType type) {
  constexpr int64_t groupsAtOnce = 8;
  int64_t unit = tensorCoreBytes / byteWidth(type);
  Expr channels = floorDiv(sizes[1], groups), copied = type == DType::F32 ? sizes[1] : 0;
  if (groups != 1 || channels.knownDivisor() % unit != 0)
    copied = max(copied, min(groups, groupsAtOnce) * ceilDiv(channels, unit) * unit);
  return copied * product(sizes.drop_front(2)) * byteWidth(type);
}

/// The runtime halves a batch whose copies do not fit. This is the smallest part that it can take.
Expr fewestImagesOf(plan::ConvolutionOp op, DType type) {
  Expr batch = op.getInputSizes()[0];
  // It would round a 16-bit weight's gradient once for each part.
  if (op.getYields() == prim::ConvolutionRole::Weight && byteWidth(type) == 2)
    return batch;
  // The next part must start at an aligned address too.
  int64_t alignment = tensorCoreBytes;
  for (ShapeRef sizes : {ShapeRef(op.getInputSizes()), ShapeRef(op.getOutputSizes())})
    alignment = std::gcd(alignment, product(sizes.drop_front()).knownDivisor() * byteWidth(type));
  return min(batch, tensorCoreBytes / alignment);
}

Expr scratchForTensorCores(plan::ConvolutionOp op) {
  ShapeRef input = op.getInputSizes(), weight = op.getWeightSizes(), output = op.getOutputSizes();
  DType type = prim::typeOf(op.getInputs()[0]).getDtype();
  Expr groups = max(floorDiv(input[1], max(weight[1], 1)), 1);
  Expr image = bytesCopiedOf(input, groups, type) + bytesCopiedOf(output, groups, type);
  return leastScratch + fewestImagesOf(op, type) * image +
         2 * weight[0] * bytesCopiedOf(weight, 1, type);
}

TCC_SAME_IN_ABI(ConvolutionRole::Input);
TCC_SAME_IN_ABI(ConvolutionRole::Weight);
TCC_SAME_IN_ABI(ConvolutionRole::Output);

struct ConvolutionCall final : CallOf<plan::ConvolutionOp> {
  using CallOf::CallOf;

  /// The input, the weight and the output.
  std::array<Value, 3> buffersByRole() {
    return prim::byRole<Value>(getYields(), getInputs()[0], getInputs()[1], getWritten()[0]);
  }

  LogicalResult verifyCall() override {
    if (getInputs().size() != 2 || getWritten().size() != 1)
      return emitOpError("needs two inputs and one output");
    size_t spatial = getStrides().size();
    if (spatial < 1 || spatial > 3 || getPadding().size() != spatial ||
        getDilations().size() != spatial)
      return emitOpError("needs a stride, a padding and a dilation for each of 1 to 3 dimensions");
    std::array shapes = {getInputSizes(), getWeightSizes(), getOutputSizes()};
    for (auto [buffer, sizes] : llvm::zip_equal(buffersByRole(), shapes)) {
      prim::TensorType type = prim::typeOf(buffer);
      if (sizes.size() != spatial + 2 || type.getNumElements() != product(sizes))
        return emitOpError() << "has no buffer of the sizes " << toString(sizes);
      if (!isFloat(type.getDtype()) || type.getDtype() != prim::typeOf(getWritten()[0]).getDtype())
        return emitOpError("needs buffers of one float type");
    }
    return success();
  }

  Expr flops() override { return prim::convolutionFlops(getWeightSizes(), getOutputSizes()); }

  SmallVector<Expr, 2> scratchBytes() override {
    constexpr int64_t mostMebibytes = 62; // Which makes 128 MiB.
    Expr usual =
        leastScratch + 2 * std::min(bytes().range().max / mebibyte, mostMebibytes) * mebibyte;
    if (getChannelsLast())
      return {usual, scratchForTensorCores(*this)};
    return {usual};
  }

  void count(plan::Totals &totals) override {
    int64_t calls = plan::runs(flops());
    totals.addCalls(calls, bytes() * calls, flops());
  }

  std::string tuningKey() override {
    return concatenate("convolution's ", prim::stringifyConvolutionRole(getYields()).str(), " ",
                       nameOf(prim::typeOf(getInputs()[0]).getDtype()), " ",
                       toString(getInputSizes()), " * ", toString(getWeightSizes()), " = ",
                       toString(getOutputSizes()));
  }

  StringRef reportKind() override { return "convolution"; }

  void describe(plan::ReportStream &report) override {
    report.number("flops", flops());
    report.dtype("dtype", getInputs()[0]);
    report.attribute("yields", prim::stringifyConvolutionRole(getYields()));
    report.numbers("input", getInputSizes());
    report.numbers("weight", getWeightSizes());
    report.numbers("output", getOutputSizes());
    report.attribute("channels_last", getChannelsLast());
  }

  plan::RecordIndex writeRecord(StepWriter &writer) override {
    using abi::Convolution;
    auto [input, weight, output] = buffersByRole();
    DType type = prim::typeOf(input).getDtype();
    Record<Convolution> record = writer.tables.record<Convolution>();
    record.set(&Convolution::yields, static_cast<abi::ConvolutionRole>(getYields()))
        .set(&Convolution::type, type)
        .set(&Convolution::allowTf32, writer.allowTf32 && type == DType::F32)
        .set(&Convolution::channelsLast, getChannelsLast())
        .set(&Convolution::input, writer.buffer(input))
        .set(&Convolution::weight, writer.buffer(weight))
        .set(&Convolution::output, writer.buffer(output))
        .set(&Convolution::inputSizes, getInputSizes())
        .set(&Convolution::weightSizes, getWeightSizes())
        .set(&Convolution::outputSizes, getOutputSizes())
        .set(&Convolution::strides, getStrides())
        .set(&Convolution::padding, getPadding())
        .set(&Convolution::dilations, getDilations());
    return {abi::StepKind::Convolution, writer.add(&abi::Program::convolutions, record)};
  }
};

} // namespace
} // namespace tcc::calls

void tcc::plan::ConvolutionOp::attachModels(MLIRContext &context) {
  calls::attachRoutine<calls::ConvolutionLowering, calls::ConvolutionCall>(context);
}
