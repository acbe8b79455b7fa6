// A custom op is a call of a C function that the user links.
#include "prim/Custom.h"
#include "LibraryCall.h"

using namespace mlir;

namespace tcc::calls {
namespace {

struct CustomLowering final : LoweringOf<prim::CustomOp> {
  using LoweringOf::LoweringOf;

  const char *whyUnfused() override { return "a custom op is a call of its own"; }

  void lower(fusion::CallBuilder &b) override {
    b.lowerTo<plan::CustomOp>(*this, getCallee(), getNames(), getValues(),
                              b.getFunctionType(getOperandTypes(), getResultTypes()));
  }
};

Record<abi::CustomValue> customValue(StepWriter &writer, StringRef name, tcc_op_kind kind,
                                     ShapeRef shape = {}, Value buffer = {}) {
  return writer.tables.record<abi::CustomValue>()
      .set(&abi::CustomValue::name, name)
      .set(&abi::CustomValue::kind, kind)
      .set(&abi::CustomValue::shape, shape)
      .set(&abi::CustomValue::buffer, writer.buffer(buffer));
}

Record<abi::CustomValue> tensorValue(StepWriter &writer, StringRef name, Value buffer, Type type) {
  auto tensor = cast<prim::TensorType>(type);
  return customValue(writer, name, TCC_OP_TENSOR, tensor.getSizes(), buffer)
      .set(&abi::CustomValue::dtype, tensor.getDtype());
}

Record<abi::CustomValue> scalarValue(StepWriter &writer, StringRef name, Attribute value) {
  auto of = [&](tcc_op_kind kind) { return customValue(writer, name, kind); };
  if (auto truth = dyn_cast<BoolAttr>(value))
    return of(TCC_OP_INT).set(&abi::CustomValue::bits, truth.getValue());
  if (auto integer = dyn_cast<IntegerAttr>(value))
    return of(TCC_OP_INT).set(&abi::CustomValue::bits, integer.getInt());
  if (auto size = dyn_cast<prim::ExprAttr>(value))
    return of(TCC_OP_INT).set(&abi::CustomValue::size, size.getValue());
  if (auto real = dyn_cast<FloatAttr>(value))
    return of(TCC_OP_FLOAT)
        .set(&abi::CustomValue::bits, llvm::bit_cast<uint64_t>(real.getValueAsDouble()));
  if (auto text = dyn_cast<StringAttr>(value))
    return of(TCC_OP_STRING).set(&abi::CustomValue::string, text.getValue());
  return of(TCC_OP_NONE);
}

struct CustomCall final : CallOf<plan::CustomOp> {
  using CallOf::CallOf;

  LogicalResult verifyCall() override {
    FunctionType signature = getSignature();
    auto fits = [](TypeRange types, ValueRange buffers) {
      return llvm::equal(types, buffers, [](Type type, Value buffer) {
        auto tensor = dyn_cast<prim::TensorType>(type);
        return tensor && tensor.getDtype() == prim::typeOf(buffer).getDtype();
      });
    };
    if (getNames().size() != getValues().size() ||
        llvm::count_if(getValues(), llvm::IsaPred<UnitAttr>) != signature.getNumInputs() ||
        !fits(signature.getInputs(), getInputs()) || !fits(signature.getResults(), getWritten()))
      return emitOpError("does not fit the signature of ") << getCallee();
    return success();
  }

  StringRef reportKind() override { return "custom"; }

  void describe(plan::ReportStream &report) override {
    report.attribute("op", plan::ReportStream::text(getCallee()));
  }

  plan::RecordIndex writeRecord(StepWriter &writer) override {
    FunctionType signature = getSignature();
    std::vector<Record<abi::CustomValue>> arguments, results;
    unsigned next = 0;
    for (auto [name, value] :
         llvm::zip_equal(getNames().getAsValueRange<StringAttr>(), getValues())) {
      bool isTensor = isa<UnitAttr>(value);
      arguments.push_back(
          isTensor ? tensorValue(writer, name, getInputs()[next], signature.getInput(next))
                   : scalarValue(writer, name, value));
      next += isTensor;
    }
    for (auto [output, type] : llvm::zip_equal(getOutputs(), signature.getResults()))
      results.push_back(tensorValue(writer, "", output, type));

    std::string symbol = prim::customSymbol(getCallee());
    Record<abi::CustomCall> record = writer.tables.record<abi::CustomCall>();
    record.set(&abi::CustomCall::symbol, symbol)
        .set(&abi::CustomCall::function, writer.tables.external(symbol))
        .set(&abi::CustomCall::arguments, arguments)
        .set(&abi::CustomCall::results, results);
    return {abi::StepKind::Custom, writer.add(&abi::Program::customCalls, record)};
  }
};

} // namespace
} // namespace tcc::calls

void tcc::plan::CustomOp::attachModels(MLIRContext &context) {
  calls::attachRoutine<calls::CustomLowering, calls::CustomCall>(context);
}
