// A float8 matmul is a call of cuBLASLt, with the record of any other matmul.
#include "Cublas.h"
#include "LibraryCall.h"
#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::calls {
namespace {

struct ScaledMatmulLowering final : LoweringOf<prim::ScaledMatmulOp> {
  using LoweringOf::LoweringOf;

  const char *whyUnfused() override { return matmulIsUnfused; }

  void lower(fusion::CallBuilder &b) override {
    Shape sizes(getType().getSizes());
    sizes.push_back(getLhs().getType().getSizes().back());
    b.lowerTo<plan::ScaledMatmulOp>(*this, sizes, getFast());
  }
};

struct ScaledMatmulCall final : CallOf<plan::ScaledMatmulOp> {
  using CallOf::CallOf;

  Value lhs() { return getInputs()[0]; }
  Value rhs() { return getInputs()[1]; }
  Value scale(unsigned which) { return getInputs().size() == 2 ? Value() : getInputs()[2 + which]; }

  LogicalResult verifyCall() override {
    ShapeRef sizes = getSizes();
    if (sizes.size() != 3 || (getInputs().size() != 2 && getInputs().size() != 4) ||
        getWritten().size() != 1)
      return emitOpError("needs three sizes, two matrices, two scales or none, and one output");
    if (!isFloat8(prim::typeOf(lhs()).getDtype()) || !isFloat8(prim::typeOf(rhs()).getDtype()) ||
        plan::bytesOf(lhs()) != sizes[0] * sizes[2] ||
        plan::bytesOf(rhs()) != sizes[1] * sizes[2] ||
        prim::typeOf(getWritten()[0]).getNumElements() != sizes[0] * sizes[1])
      return emitOpError("needs float8 matrices and an output that fit its sizes");
    return success();
  }

  Expr flops() override { return 2 * product(getSizes()); }
  SmallVector<Expr, 2> scratchBytes() override { return {scratchForMatmul(*this, flops())}; }

  void count(plan::Totals &totals) override {
    int64_t calls = plan::runs(flops());
    totals.addCalls(calls, bytes() * calls, flops());
    totals.float8Matmuls = totals.float8Matmuls + calls;
  }

  std::string tuningKey() override {
    return concatenate("matmul ", toString(getSizes()), " ", nameOf(prim::typeOf(lhs()).getDtype()),
                       " by ", nameOf(prim::typeOf(rhs()).getDtype()), getFast() ? ", fast" : "");
  }

  StringRef reportKind() override { return "matmul"; }

  /// It has the keys of any other matmul.
  void describe(plan::ReportStream &report) override {
    report.number("flops", flops());
    report.dtype("dtype", lhs());
    report.dtype("rhs_dtype", rhs());
    report.number("batch", 1);
    for (auto [key, size] : llvm::zip_equal(std::array{"m", "n", "k"}, getSizes()))
      report.number(key, size);
    for (const char *key : {"bias", "accumulates", "gelu", "bias_gradient", "padded"})
      report.attribute(key, false);
    report.number("calls", 1);
  }

  plan::RecordIndex writeRecord(StepWriter &writer) override {
    using abi::Matmul;
    ShapeRef sizes = getSizes();
    Shape dense = {0, sizes[2], 0};
    Record<Matmul> record = writer.tables.record<Matmul>();
    record.set(&Matmul::inputType, prim::typeOf(lhs()).getDtype())
        .set(&Matmul::typeOfB, prim::typeOf(rhs()).getDtype())
        .set(&Matmul::outputType, prim::typeOf(getOutputs()[0]).getDtype())
        .set(&Matmul::batch, 1)
        .set(&Matmul::m, sizes[0])
        .set(&Matmul::n, sizes[1])
        .set(&Matmul::k, sizes[2])
        .set(&Matmul::a, matrixRecord(writer, lhs(), dense, false))
        .set(&Matmul::b, matrixRecord(writer, rhs(), dense, true))
        .set(&Matmul::d, writer.buffer(getOutputs()[0]))
        .set(&Matmul::aScale, writer.buffer(scale(0)))
        .set(&Matmul::bScale, writer.buffer(scale(1)))
        .set(&Matmul::fastAccumulation, getFast())
        .set(&Matmul::fillWithBias, abi::none)
        .set(&Matmul::finish, abi::none);
    return {abi::StepKind::Matmul, writer.add(&abi::Program::matmuls, record)};
  }
};

} // namespace
} // namespace tcc::calls

void tcc::plan::ScaledMatmulOp::attachModels(MLIRContext &context) {
  calls::attachRoutine<calls::ScaledMatmulLowering, calls::ScaledMatmulCall>(context);
}
