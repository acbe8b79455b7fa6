#include "tcc/Object/CustomOps.h"

#include "CustomTables.h"
#include "prim/Custom.h"
#include "tcc/Support/Error.h"
#include "tcc/Target/Identifiers.h"

using namespace mlir;

namespace tcc {
namespace {

std::string describe(Type type) {
  auto tensor = cast<prim::TensorType>(type);
  return concatenate(nameOf(tensor.getDtype()), toString(tensor.getSizes()));
}

std::string describe(Attribute value) {
  if (auto size = dyn_cast<prim::ExprAttr>(value))
    return concatenate(size.getValue());
  std::string text;
  llvm::raw_string_ostream stream(text);
  value.print(stream, /*elideType=*/true);
  return text;
}

std::string commentOn(plan::CustomOp call) {
  std::string text = concatenate("/* Define this for the custom op ", commentText(call.getCallee()),
                                 ". Its first call passes:\n");
  auto addLine = [&](StringRef name, const std::string &what) {
    text += " *   " + commentText(name.str() + ": " + what) + "\n";
  };
  size_t tensors = 0;
  for (auto [name, value] : llvm::zip_equal(call.getNames(), call.getValues()))
    addLine(cast<StringAttr>(name), isa<UnitAttr>(value)
                                        ? describe(call.getSignature().getInput(tensors++))
                                        : describe(value));
  for (auto [index, type] : llvm::enumerate(call.getSignature().getResults()))
    addLine(concatenate("results[", index, "]"), describe(type) + ", written");
  return text + " */\n";
}

bool isTakenByModel(StringRef symbol, StringRef modelName) {
  constexpr StringLiteral suffixes[] = {"accumulate", "backward",     "base",    "check",  "create",
                                        "destroy",    "load_weights", "forward", "memory", "model",
                                        "program",    "reserve",      "step"};
  return symbol.consume_front(modelName) && symbol.consume_front("_") &&
         llvm::is_contained(suffixes, symbol);
}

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

void requireConsistent(plan::CustomOp call) {
  FunctionType signature = call.getSignature();
  auto fits = [](TypeRange types, ValueRange buffers) {
    return llvm::equal(types, buffers, [](Type type, Value buffer) {
      auto tensor = dyn_cast<prim::TensorType>(type);
      return tensor && tensor.getDtype() == prim::typeOf(buffer).getDtype();
    });
  };
  require(call.getNames().size() == call.getValues().size() &&
              llvm::count_if(call.getValues(), llvm::IsaPred<UnitAttr>) ==
                  signature.getNumInputs() &&
              fits(signature.getInputs(), call.getInputs()) &&
              fits(signature.getResults(), call.getOutputs()),
          "a call of ", call.getCallee().str(), " does not fit its signature");
}

} // namespace

std::map<std::string, plan::CustomOp> customSymbolsOf(const plan::Signature &signature,
                                                      StringRef modelName) {
  std::map<std::string, plan::CustomOp> calls;
  for (plan::Signature::Entry entry : signature.entries) {
    for (auto call : entry.function.getOps<plan::CustomOp>()) {
      requireConsistent(call);
      std::string name = call.getCallee().str(), symbol = prim::customSymbol(name);
      plan::CustomOp first = calls.try_emplace(symbol, call).first->second;
      require(first.getCallee() == name, "the custom ops ", first.getCallee().str(), " and ", name,
              " would both be the C function ", symbol, "; rename one");
      require(!isTakenByModel(symbol, modelName), "the custom op ", name, " would be ", symbol,
              ", which the model's header declares; rename the op or the object");
    }
  }
  return calls;
}

std::string declareCustomOps(const plan::Signature &signature, StringRef modelName) {
  std::string text;
  for (const auto &[symbol, call] : customSymbolsOf(signature, modelName))
    text += concatenate("\n", commentOn(call), "int ", symbol, "(const tcc_op_call *call);\n");
  return text;
}

Record<abi::CustomCall> describeCustomCall(plan::CustomOp call, StepWriter &writer) {
  FunctionType signature = call.getSignature();
  std::vector<Record<abi::CustomValue>> arguments, results;
  unsigned next = 0;
  for (auto [name, value] :
       llvm::zip_equal(call.getNames().getAsValueRange<StringAttr>(), call.getValues())) {
    bool isTensor = isa<UnitAttr>(value);
    arguments.push_back(
        isTensor ? tensorValue(writer, name, call.getInputs()[next], signature.getInput(next))
                 : scalarValue(writer, name, value));
    next += isTensor;
  }
  for (auto [output, type] : llvm::zip_equal(call.getOutputs(), signature.getResults()))
    results.push_back(tensorValue(writer, "", output, type));

  std::string symbol = prim::customSymbol(call.getCallee());
  return writer.tables.record<abi::CustomCall>()
      .set(&abi::CustomCall::symbol, symbol)
      .set(&abi::CustomCall::function, writer.tables.external(symbol))
      .set(&abi::CustomCall::arguments, arguments)
      .set(&abi::CustomCall::results, results);
}

} // namespace tcc
